#include "os/clock.h"

#include <chrono>
#include <cmath>
#include <limits>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace opmem::os {
namespace {

#if defined(__x86_64__)

struct Reading {
  std::int64_t ticks = 0;
  std::int64_t ns = 0;
};

// Reads both clocks together. Takes the quickest of a few tries, which nothing interrupted.
Reading read_both() {
  Reading best;
  auto tightest = std::numeric_limits<std::int64_t>::max();
  for (int attempt = 0; attempt < 5; ++attempt) {
    const auto before = static_cast<std::int64_t>(__rdtsc());
    const std::int64_t ns = monotonic_ns();
    const auto span = static_cast<std::int64_t>(__rdtsc()) - before;
    if (span < tightest) {
      tightest = span;
      best = {before + span / 2, ns};
    }
  }
  return best;
}

double measure_ns_per_tick() {
  constexpr unsigned kPowerLeaf = 0x80000007;
  constexpr unsigned kInvariantCounter = 1U << 8;
  constexpr std::int64_t kCalibrationNs = 500'000;  // Good to about one part in 50,000.
  unsigned unused = 0;
  unsigned features = 0;
  if (__get_cpuid(kPowerLeaf, &unused, &unused, &unused, &features) == 0) return 0;
  if ((features & kInvariantCounter) == 0) return 0;

  const Reading first = read_both();
  Reading last = first;
  while (last.ns - first.ns < kCalibrationNs) last = read_both();
  if (last.ticks <= first.ticks) return 0;
  return static_cast<double>(last.ns - first.ns) / static_cast<double>(last.ticks - first.ticks);
}

#endif

template <class SystemClock>
std::int64_t read_ns() noexcept {
  return std::chrono::nanoseconds(SystemClock::now().time_since_epoch()).count();
}

}  // namespace

std::int64_t monotonic_ns() noexcept { return read_ns<std::chrono::steady_clock>(); }

std::int64_t wall_ns() noexcept { return read_ns<std::chrono::system_clock>(); }

Clock::Clock() {
#if defined(__x86_64__)
  static const double measured = measure_ns_per_tick();
  ns_per_tick_ = std::llround(std::ldexp(measured, kFractionBits));
#endif
  origin_ = monotonic_ns();
#if defined(__x86_64__)
  if (ns_per_tick_ != 0) origin_ = static_cast<std::int64_t>(__rdtsc());
#endif
}

}  // namespace opmem::os
