// The allocations that failed, each with what the device held just then.
#pragma once

#include "findings/out_of_memory/causes.h"
#include "query/holders.h"

namespace opmem::report {

/// What OutOfMemoryReport is rendered from.
struct FailedAllocation {
  std::int64_t requested = 0;
  std::string op;
  std::string line;
  When when;
  MemoryView held = {};
  BlockCounts counts = {};  // How many blocks each of `held` stands for.
  Cause cause = {};
  bool is_in_trial = false;  // Of `opmem fit`.
};

/// Oldest first.
std::vector<FailedAllocation> failed_allocations(const State& state);

/// The latest failure, if the last scan of Python's objects found unwanted memory at it.
std::optional<FailedAllocation> failure_explained_by_scan(const State& state);

}  // namespace opmem::report
