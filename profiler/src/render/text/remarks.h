// Lines of a printed view that are about something beyond its own blocks. Each may be empty.
#pragma once

#include "query/attribution.h"

namespace opmem::report {

std::string virtual_gpu_line(const State& state);

/// For a view of the CPU: an accelerator's peak, or its live bytes, are higher.
std::string higher_peak_line(const State& state, c10_mem::Device device);
std::string more_live_line(const State& state, c10_mem::Device device);

/// Where an accelerator's pools had most in use, if that is more than the profile's peak.
std::string pool_peak_line(const State& state, c10_mem::Device device);

/// Suggestions about memory outside tensors, only where acting on them would help.
std::string hints(const State& state, const MemoryView& view);

}  // namespace opmem::report
