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
    if (ns_per_tick_ != 0) [[likely]] {
      const auto ticks = static_cast<std::int64_t>(__rdtsc()) - origin_;
      return static_cast<std::int64_t>(static_cast<__int128_t>(ticks) * ns_per_tick_ >>
                                       kFractionBits);
    }
#endif
    return monotonic_ns() - origin_;
  }

 private:
  static constexpr int kFractionBits = 32;

  // In fixed point. 0: the counter is not used, and the origin is in nanoseconds.
  std::int64_t ns_per_tick_ = 0;
  std::int64_t origin_ = 0;
};

}  // namespace opmem::os
