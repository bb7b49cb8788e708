// The peak within a step, a phase or a scope.
#pragma once

#include "query/details.h"
#include "query/report_data.h"

namespace opmem::report {

struct PartPeak {
  MemoryView view;  // It has no `text` yet.
  Within within;
  /// Empty if the part never rose above the bytes that it began with.
  std::optional<When> when = {};
  /// The trace has lost the part's events, but the whole profile's peak lies in that part.
  bool is_whole_peak = false;
  std::int64_t lost_until = 0;  // In nanoseconds, where the view is partial.
};

inline bool is_set(const Within& within) { return within.step || within.phase || within.scope; }

/// "step 2, phase backward".
std::string within_text(const Within& within);

/// Replays the trace. Throws as Report::peak does.
PartPeak peak_within(const detail::ReportData& data, c10_mem::Device device, const Within& within);

}  // namespace opmem::report
