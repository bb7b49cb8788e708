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
int own_id();
bool stderr_is_terminal();

/// Puts an entry first in a list of the environment, such as PATH.
void prepend(const char* variable, const std::string& entry);

/// Replaces this process, or says why it cannot and ends with a shell's status: 127 or 126.
[[noreturn]] void execute(const std::string& program, const std::vector<std::string>& words);

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

struct Cgroup {
  std::optional<std::int64_t> limit;
  std::optional<std::int64_t> oom_kills;
};

/// Of our control group, version 2 or 1. The limit is the lowest on the way to the root.
Cgroup read_cgroup(const std::filesystem::path& root = "/");

}  // namespace opmem::cli
