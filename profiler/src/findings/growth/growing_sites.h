// The sites whose live bytes keep rising. docs/leaks.md states the rules.
#pragma once

#include <opmem/report.h>

#include "query/attribution.h"

namespace opmem::report {

struct GrowingSite : Growth {
  std::vector<Id> origins;
  std::int64_t reached = 0;  ///< `bytes`, or what it held at the last step if that was more.
  bool has_steps = true;     ///< Otherwise `bytes_per_step` is what it gains with each block.
  bool gets_larger = false;  ///< It has no more blocks than it had.
};

/// Largest first, and with no `held_by`.
std::vector<GrowingSite> growing_sites(const State& state, c10_mem::Device device);

/// Report::growth.
std::vector<Growth> growth(const State& state, c10_mem::Device device);

}  // namespace opmem::report
