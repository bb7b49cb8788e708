// What grows where no block accounts for it.
#pragma once

#include "findings/growth/leaks.h"
#include "query/attribution.h"

namespace opmem::report {

/// Only the figures. If `graph_has_grown`, it takes a smaller rise.
std::optional<ResidentGrowth> resident_growth(const State& state, bool graph_has_grown);

/// The functions that keep being compiled, most often first. If `resident_grows`, it takes less.
std::vector<Recompiled> recompiled_functions(const State& state, bool resident_grows);

std::optional<CopyOnWrite> copy_on_write(const State& state);

}  // namespace opmem::report
