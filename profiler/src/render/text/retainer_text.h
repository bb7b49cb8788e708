// Says why a retainer's blocks are alive, and what would free them.
#pragma once

#include "findings/retainers/retainers.h"

namespace opmem::report {

/// Fills in `reasons`, `why`, `remedy` and `text` from the rest.
void put_in_words(Retention& retention, const State& state);

}  // namespace opmem::report
