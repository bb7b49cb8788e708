#pragma once

#include "report/report_data.h"

namespace opmem::report {

std::vector<Warning> warnings(const detail::ReportData& data);

}  // namespace opmem::report
