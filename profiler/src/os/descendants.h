// The processes beneath this one, as /proc shows them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace opmem::os {

struct ProcessStatus {
  std::int64_t parent = 0;
  bool is_fork = false;            // It has not called exec, so it still runs its parent's program.
  std::uint64_t stack_start = 0;   // Changes with each exec.
  std::uint64_t mapped_bytes = 0;  // 0 once it has ended.
  std::uint64_t page_faults = 0;
  std::uint64_t cpu_ticks = 0;  // Of 10 ms.
};

std::optional<ProcessStatus> status_of(std::int64_t process);
/// From pipes and files, in all. 0 if the system does not say.
std::uint64_t bytes_read_by(std::int64_t process);
/// A line for each of the process's mappings, which ends in the file's path.
std::string mappings_of(std::int64_t process);
std::string command_line_of(std::int64_t process);

class Descendants {
 public:
  /// The live descendants. An orphan is included if an earlier call had found it.
  std::vector<std::int64_t> list();

 private:
  void scan();

  std::string newest_process_;                  // On the whole system, at the last scan.
  std::map<std::int64_t, bool> is_descendant_;  // Of each process at the last scan.
};

}  // namespace opmem::os
