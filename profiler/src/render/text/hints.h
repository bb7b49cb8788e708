// What a printed view suggests. A hint appears only where acting on it would help.
#pragma once

#include "query/attribution.h"

namespace opmem::report {

std::string hints(const State& state, const MemoryView& view);

}  // namespace opmem::report
