#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace opmem::os {

std::int64_t process_id() noexcept;
std::string host_name();
/// The processor time that the calling thread has used, in nanoseconds.
std::int64_t thread_cpu_ns() noexcept;
/// The program and its arguments, joined by spaces.
std::string command_line();

/// The process's resident set in bytes: now, and the highest since it began.
struct Resident {
  std::optional<std::int64_t> now;
  std::optional<std::int64_t> high;
};
Resident resident_bytes() noexcept;

/// What the C library's allocator has taken from the system and holds unused. Slow in a large heap.
std::optional<std::int64_t> malloc_retained_bytes() noexcept;

}  // namespace opmem::os
