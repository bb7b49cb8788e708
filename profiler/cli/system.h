// The program's own calls to the operating system.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace opmem::cli {

/// The folder of this executable.
std::filesystem::path program_folder();
std::string host_name();
bool stderr_is_terminal();

struct Ending {
  int status = 0;
  int signal = 0;  // The signal that killed it, if one did.
};

/// Runs a command with our streams and environment, passes signals on to it, and waits. If it
/// cannot start, it says why and ends with a shell's status: 127 or 126.
Ending run_command(const std::vector<std::string>& command);

/// Ends this process in the same way.
[[noreturn]] void end_like(const Ending& ending);

struct Cgroup {
  std::optional<std::int64_t> limit;
  std::optional<std::int64_t> oom_kills;
};

/// Of our control group, version 2 or 1. The limit is the lowest on the way to the root.
Cgroup read_cgroup(const std::filesystem::path& root = "/");

}  // namespace opmem::cli
