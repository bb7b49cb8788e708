// Ends opmem in the way that its command ended.
#pragma once

#include "supervisor/supervisor.h"

namespace opmem::cli {

using supervisor::Ending;

/// Exits with the same status, or dies of the same signal.
[[noreturn]] void exit_like(const Ending& ending);

/// From now on Ctrl-C calls exit_like, and so does SIGTERM, two seconds later.
void exit_on_interrupt(const Ending& ending);

}  // namespace opmem::cli
