#include "os/descendants.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

namespace opmem::os {
namespace {

// Empty if the process has gone, or is another user's.
std::string read_proc_file(const std::string& name) {
  const int descriptor = open(("/proc/" + name).c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return "";
  std::string text;
  std::array<char, 4096> page;
  for (ssize_t count = 0; (count = read(descriptor, page.data(), page.size())) > 0;) {
    text.append(page.data(), count);
  }
  close(descriptor);
  return text;
}

bool has_children() {
  siginfo_t unused;
  return waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

}  // namespace

std::optional<ProcessStatus> status_of(std::int64_t process) {
  constexpr std::uint64_t kForkedWithoutExec = 0x40;
  const std::string line = read_proc_file(fmt::format("{}/stat", process));  // "PID (NAME) S 1 ..."
  const std::size_t name_end = line.rfind(')');
  if (name_end == std::string::npos || name_end + 3 >= line.size()) return std::nullopt;
  std::array<std::uint64_t, 29> field{};  // By their numbers in proc(5).
  const char* next = line.c_str() + name_end + 3;
  for (std::size_t number = 4; number < field.size(); ++number) {
    char* end = nullptr;
    field[number] = std::strtoull(next, &end, 10);
    next = end;
  }
  return ProcessStatus{.parent = static_cast<std::int64_t>(field[4]),
                       .is_fork = (field[9] & kForkedWithoutExec) != 0,
                       .stack_start = field[28],
                       .mapped_bytes = field[23],
                       .page_faults = field[10],
                       .cpu_ticks = field[14] + field[15]};
}

std::uint64_t bytes_read_by(std::int64_t process) {
  const std::string text = read_proc_file(fmt::format("{}/io", process));  // "rchar: 6976 ..."
  return std::strtoull(text.c_str() + (text.find(' ') + 1), nullptr, 10);
}

std::string mappings_of(std::int64_t process) {
  return read_proc_file(fmt::format("{}/maps", process));
}

std::string command_line_of(std::int64_t process) {
  std::string line = read_proc_file(fmt::format("{}/cmdline", process));
  if (line.ends_with('\0')) line.pop_back();
  std::replace(line.begin(), line.end(), '\0', ' ');
  return line;
}

std::vector<std::int64_t> Descendants::list() {
  if (has_children()) {
    // The file ends with the newest id, or with 0 on a system that does not say.
    std::string newest = read_proc_file("loadavg");
    newest.erase(0, newest.rfind(' ') + 1);
    if (newest != newest_process_ || std::atoi(newest.c_str()) == 0) scan();
    newest_process_ = newest;
  }
  std::vector<std::int64_t> found;
  for (const auto& [process, is_descendant] : is_descendant_) {
    if (is_descendant) found.push_back(process);
  }
  return found;
}

void Descendants::scan() {
  std::map<std::int64_t, bool> known;
  std::map<std::int64_t, std::int64_t> parents;  // Of the new processes.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const std::int64_t process = std::atoll(entry.path().filename().c_str());
    if (process == 0) continue;
    if (auto old = is_descendant_.extract(process)) {
      known.insert(std::move(old));
    } else if (const auto status = status_of(process)) {
      parents[process] = status->parent;
    }
  }
  const std::int64_t self = getpid();
  for (const auto& [process, parent] : parents) {
    std::int64_t above = parent;
    // Counted, since ids that were reused during the scan could form a cycle.
    for (auto left = parents.size(); left > 0 && above != self && parents.contains(above); --left) {
      above = parents.at(above);
    }
    const auto ancestor = known.find(above);
    known[process] = above == self || (ancestor != known.end() && ancestor->second);
  }
  is_descendant_ = std::move(known);
}

}  // namespace opmem::os
