// Runs the command of `opmem run`, so that it gets the signals that it would get alone.
//
// The command is our child, in our process group. If it took our pid instead, whoever waits for it
// would go on, or end the job, before the report of a killed run could be printed.
#pragma once

#include <string>
#include <vector>

#include "fit/launch.h"
#include "fit/sandbox/sandbox.h"

namespace opmem::cli {

using fit::Ending;

/// Hands the command our descriptors and environment, and waits. If it cannot start, it says why
/// and ends with a shell's status: 127 or 126. Afterwards stderr is the only inherited descriptor
/// left open, and every signal is blocked, since a late one was meant for the command. The sandbox
/// may be null.
Ending run_command(const std::vector<std::string>& command, const sandbox::Sandbox* sandbox);

/// From now on Ctrl-C calls end_like, and so does SIGTERM, two seconds later.
void end_on_interrupt(const Ending& ending);

/// Ends this process in the same way.
[[noreturn]] void end_like(const Ending& ending);

}  // namespace opmem::cli
