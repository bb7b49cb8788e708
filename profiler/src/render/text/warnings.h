#pragma once

#include "query/report_data.h"

namespace opmem::report {

std::vector<Warning> warnings(const detail::ReportData& data);

}  // namespace opmem::report
