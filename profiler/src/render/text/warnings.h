// Report::warnings: the recorded ones, and one for each kind of anomaly that the replay counted.
#pragma once

#include "query/report_data.h"

namespace opmem::report {

std::vector<Warning> warnings(const detail::ReportData& data);

}  // namespace opmem::report
