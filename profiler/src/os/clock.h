#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <x86intrin.h>
#endif

namespace opmem::os {

/// The system's monotonic clock, in nanoseconds.
std::int64_t monotonic_ns() noexcept;

/// Nanoseconds since 1970.
std::int64_t wall_ns() noexcept;

/// Nanoseconds since its construction, from the processor's counter where that runs evenly.
class Clock {
 public:
  Clock();

  std::int64_t now() const noexcept {
#if defined(__x86_64__)
    if (ns_per_tick_ != 0) {
      const auto ticks = static_cast<std::int64_t>(__rdtsc()) - origin_;
      return static_cast<std::int64_t>(static_cast<double>(ticks) * ns_per_tick_);
    }
#endif
    return monotonic_ns() - origin_;
  }

 private:
  double ns_per_tick_ = 0;  // 0: the counter is not used, and the origin is in nanoseconds.
  std::int64_t origin_ = 0;
};

}  // namespace opmem::os
