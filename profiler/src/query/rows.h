// The table of ops: sums of the call tree, by group.
#pragma once

#include "query/attribution.h"
#include "query/report_data.h"

namespace opmem::report {

Figures figures_of(const replay::analyses::Total& total, const replay::analyses::Self& self);

/// DeviceRows::separate, for a device of `state`. Throws Error if the trace cannot give its rows.
replay::analyses::Rows& rows_of_device(replay::analyses::DeviceRows& rows, const State& state,
                                       c10_mem::Device device);

/// The footer has no warnings yet.
Rows key_averages(const detail::ReportData& data, const GroupBy& group_by);

}  // namespace opmem::report
