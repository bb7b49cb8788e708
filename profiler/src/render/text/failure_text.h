// An allocation that failed, in words. Each text is whole lines.
#pragma once

#include "findings/out_of_memory/failures.h"

namespace opmem::report {

/// Only the request and its cause.
std::string brief_failure_text(const FailedAllocation& failure);

/// With what the device held.
std::string failure_text(const State& state, const FailedAllocation& failure);

/// What a scan of Python's objects adds to a failure that has been printed already.
std::string failure_scan_text(const FailedAllocation& failure);

OutOfMemoryReport public_failure(const State& state, const FailedAllocation& failure);

}  // namespace opmem::report
