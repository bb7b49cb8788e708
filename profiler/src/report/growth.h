#pragma once

#include <opmem/report.h>

#include "report/attribution.h"

namespace opmem::report {

std::vector<Growth> growth(const State& state, c10_mem::Device device);

}  // namespace opmem::report
