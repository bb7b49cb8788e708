// The program's own calls to the operating system.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace opmem::cli {

/// The Python that opmem is installed in. The first call takes its name out of the environment.
const std::string& own_python();
std::string host_name();
int own_id();
bool stderr_is_terminal();

struct Cgroup {
  std::optional<std::int64_t> limit;
  std::optional<std::int64_t> oom_kills;
};

/// Of our control group, version 2 or 1. The limit is the lowest on the way to the root.
Cgroup read_cgroup(const std::filesystem::path& root = "/");

}  // namespace opmem::cli
