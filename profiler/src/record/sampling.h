// Samples of what the system says the process holds, to set beside our own count.
#pragma once

#include "record/log.h"

namespace opmem::record {

/// Records the resident set and what malloc retains.
void sample_cpu(Log& log);

/// Records what the driver says this process holds on a CUDA device.
void sample_cuda(Log& log, c10_mem::Device device);

/// sample_cpu, unless samples have already taken 1% of the profile's time.
void sample_within_budget(Log& log);

/// The first free after a run of allocations ends a local peak, so that is the moment to sample.
inline void sample_before_free(Log& log) {
  constexpr std::size_t kWorthSampling = std::size_t{1} << 20;
  if (log.unsampled_bytes >= kWorthSampling) [[unlikely]]
    sample_within_budget(log);
}

}  // namespace opmem::record
