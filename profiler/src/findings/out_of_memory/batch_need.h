// How much the batch that failed would need from a pool with no gaps.
#pragma once

#include "query/attribution.h"

namespace opmem::report {

/// The most bytes that the pools would hand out until the batch ends, estimated from above. Nothing
/// if no earlier part of the trace foretells that. Where the evidence is weak, as before the first
/// step, it takes `has_large_gaps` too.
std::optional<std::int64_t> batch_need(const State& state, const replay::analyses::Failure& failure,
                                       bool has_large_gaps);

/// What expandable segments may lose to pages that tensors use only in part, at `need` bytes.
std::int64_t page_rounding(const replay::analyses::Failure& failure, std::int64_t need);

}  // namespace opmem::report
