// How a test steers the doubles of the CUDA runtime and NVML.
#pragma once

#include <cstddef>

namespace cuda_double {

inline constexpr int kDevices = 2;
inline constexpr std::size_t kDeviceBytes = std::size_t{1} << 30;
/// What a process holds on a device beyond its allocations.
inline constexpr std::size_t kContextBytes = std::size_t{300} << 20;

struct Faults {
  bool no_driver = false;
  bool other_pid_namespace = false;
  bool usage_not_available = false;
  bool long_process_entries = false;
};
Faults& faults();

std::size_t allocated_bytes(int device);
/// How often a thread has taken that device's context, which the first time makes it.
int context_uses(int device);

}  // namespace cuda_double
