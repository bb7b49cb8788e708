#pragma once

#include <opmem/report.h>

#include "query/attribution.h"

namespace opmem::report {

std::vector<c10_mem::Device> devices(const State& state);
Process process(const State& state);
Totals totals(const State& state, c10_mem::Device device);

std::int64_t planned_at_peak(const State& state, c10_mem::Device device);

/// The blocks of a past instant, with its own reconciliation and no text.
MemoryView view_at(const State& state, c10_mem::Device device,
                   const replay::analyses::Instant& instant);

/// For a block that was live at `moment`: see Block::idle.
bool is_idle(const State& state, const replay::Block& block, const replay::Moment& moment);

replay::Phase phase_of(const State& state, const replay::Moment& moment);

/// " in step 2, backward, LogSoftmaxBackward0 (gpt.py:30)". A brief one has the line or the op.
std::string describe(const State& state, const replay::Moment& moment, bool is_brief = false);

inline constexpr std::array<const char*, replay::kPhases> kPhaseNames = {
    "setup", "forward", "backward", "optimizer", "inference"};

/// The highs of those phases that have one, with the older blocks that were `found`.
Breakdown phase_highs(const replay::analyses::PhaseHighs& highs, std::int64_t found);

MemoryView peak(const State& state, c10_mem::Device device);
MemoryView live(const State& state, c10_mem::Device device);

std::vector<OutOfMemoryReport> out_of_memory(const State& state);

}  // namespace opmem::report
