// A device's totals, and its blocks at one instant. The views have no `text` yet.
#pragma once

#include <opmem/report.h>

#include "query/attribution.h"
#include "query/holders.h"

namespace opmem::report {

std::vector<c10_mem::Device> devices(const State& state);
Process process(const State& state);
Totals totals(const State& state, c10_mem::Device device);

/// Only under `opmem run --heap`: smaller heap blocks were not recorded.
std::optional<std::int64_t> heap_threshold(const State& state);

std::int64_t planned_at_peak(const State& state, c10_mem::Device device);

MemoryView peak(const State& state, c10_mem::Device device);
MemoryView live(const State& state, c10_mem::Device device);
MemoryView view_at(const State& state, c10_mem::Device device,
                   const replay::analyses::Instant& instant);

/// Each of its blocks stands for as many as are added to `counts`.
MemoryView view_at(const State& state, c10_mem::Device device,
                   const replay::analyses::Failure& failure, BlockCounts& counts);

inline constexpr std::array<const char*, replay::kPhases> kPhaseNames = {
    "setup", "forward", "backward", "optimizer", "inference"};

replay::Phase phase_of(const State& state, const replay::Moment& moment);

When when_of(const State& state, const replay::Moment& moment);
When when_of_peak(const State& state, c10_mem::Device device);

/// The highest bytes of each phase that ran, including the older blocks that were `found`.
Breakdown phase_highs(const replay::analyses::PhaseHighs& highs, std::int64_t found);

}  // namespace opmem::report
