#pragma once

#include "report/attribution.h"
#include "report/report_data.h"

namespace opmem::report {

Figures figures_of(const replay::analyses::Total& total, const replay::analyses::Self& self);

Rows key_averages(const detail::ReportData& data, const GroupBy& group_by);

}  // namespace opmem::report
