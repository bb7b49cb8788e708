// Samples of what the system says the process holds, to set beside our own count.
#pragma once

#include "record/log.h"

namespace opmem::record {

/// Records the resident set and what malloc retains.
void sample_cpu(Log& log);

/// Records what the driver says this process holds on a CUDA device.
void sample_cuda(Log& log, c10_mem::Device device);

/// sample_cpu, unless samples have already taken 0.25% of the profile's time.
[[gnu::noinline]] void sample_within_budget(Log& log);

/// Small blocks count for less: a loop of tiny ops turns over a megabyte without moving the RSS.
inline void count_towards_sample(Log& log, std::size_t size) {
  constexpr std::size_t kSmall = std::size_t{32} << 10;
  log.unsampled_bytes += size < kSmall ? size / 32 : size;
}

/// The first free after a run of allocations ends a local peak, so that is the moment to sample.
inline void sample_before_free(Log& log) {
  constexpr std::size_t kWorthSampling = std::size_t{1} << 20;
  if (log.unsampled_bytes >= kWorthSampling) [[unlikely]]
    sample_within_budget(log);
}

}  // namespace opmem::record
