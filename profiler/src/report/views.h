#pragma once

#include <opmem/report.h>

#include "report/attribution.h"

namespace opmem::report {

std::vector<c10_mem::Device> devices(const State& state);
Process process(const State& state);
Totals totals(const State& state, c10_mem::Device device);

/// Calls `visit(address, block, freed)` for each block that was live at the peak.
template <class Visit>
void for_each_peak_block(const replay::DeviceState& device, Visit&& visit) {
  for (const auto& [key, block] : device.blocks) {
    if (block.ticket <= device.peak.ticket) visit(key.address, block, false);
  }
  for (const auto& [address, block] : device.freed_since_peak) visit(address, block, true);
}

std::int64_t planned_at_peak(const State& state, c10_mem::Device device);

MemoryView peak(const State& state, c10_mem::Device device);
MemoryView live(const State& state, c10_mem::Device device);

std::vector<OutOfMemoryReport> out_of_memory(const State& state);

}  // namespace opmem::report
