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
/// The Python that opmem is installed in. The first call takes its name out of the environment.
const std::string& own_python();
std::string host_name();
int own_id();
bool stderr_is_terminal();

/// Puts an entry first in a list of the environment, such as PATH.
void prepend(const char* variable, const std::string& entry);

/// Sets the environment in which each Python process joins the run.
void join_python_processes();

/// Replaces this process, or says why it cannot and ends with a shell's status: 127 or 126.
[[noreturn]] void execute(const std::string& program, const std::vector<std::string>& words);

struct Cgroup {
  std::optional<std::int64_t> limit;
  std::optional<std::int64_t> oom_kills;
};

/// Of our control group, version 2 or 1. The limit is the lowest on the way to the root.
Cgroup read_cgroup(const std::filesystem::path& root = "/");

}  // namespace opmem::cli
