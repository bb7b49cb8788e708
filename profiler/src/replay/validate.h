#pragma once

#include "replay/state.h"

namespace opmem::replay {

/// Whether a state read from a file is safe to use: every id is in range and no chain is a loop.
bool is_consistent(const State& state);

}  // namespace opmem::replay
