// What pools and the system say of a device, to set beside our own count.
#pragma once

#include "replay/state.h"

namespace opmem::replay {

void apply_pool(State& state, const trace::Record& record);
void apply_sample(State& state, const trace::Record& record);

}  // namespace opmem::replay
