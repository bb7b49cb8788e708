#include "cli/process/system.h"

#include <unistd.h>

#include <array>
#include <fstream>

namespace opmem::cli {
namespace {

namespace fs = std::filesystem;

// The number in a file, or the one after `key` in a file of such pairs.
std::optional<std::int64_t> read_number(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  std::int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

void read_group(const fs::path& mount, const fs::path& group, const char* limit_file,
                const char* events_file, Cgroup& result) {
  constexpr std::int64_t kUnlimited = std::int64_t{1} << 60;  // Version 1 writes a huge number.
  // In a container our group may be mounted as the root, so missing folders are passed over.
  for (fs::path at = group.relative_path();; at = at.parent_path()) {
    const auto limit = read_number(mount / at / limit_file);
    if (limit && *limit < result.limit.value_or(kUnlimited)) result.limit = limit;
    if (!result.oom_kills) result.oom_kills = read_number(mount / at / events_file, "oom_kill");
    if (at.empty()) return;
  }
}

}  // namespace

const std::string& own_python() {
  static const std::string python = [] {
    const char* const given = std::getenv("OPMEM_PYTHON");
    std::string name = given != nullptr ? given : "python3";
    unsetenv("OPMEM_PYTHON");
    return name;
  }();
  return python;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int own_id() { return getpid(); }

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

Cgroup read_cgroup(const fs::path& root) {
  const fs::path mount = root / "sys/fs/cgroup";
  Cgroup result;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // "id:controllers:path"
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const fs::path group = line.substr(second + 1);
    if (controllers.empty()) {
      read_group(mount, group, "memory.max", "memory.events", result);
    } else if (controllers.find("memory") != std::string::npos) {
      read_group(mount / "memory", group, "memory.limit_in_bytes", "memory.oom_control", result);
    }
  }
  return result;
}

}  // namespace opmem::cli
