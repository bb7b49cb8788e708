// Why an allocation failed.
#pragma once

#include "query/attribution.h"

namespace opmem::report {

struct Cause {
  bool is_fragmentation = false;
  std::string text;  // Whole lines.
};

/// `lines` are those of the device just then.
Cause cause_of(const State& state, const replay::analyses::Failure& failure,
               const Reconciliation& lines);

/// What the last walk adds to the report of the failure just before it. Whole lines, or empty.
std::string cause_found_by_walk(const State& state);

}  // namespace opmem::report
