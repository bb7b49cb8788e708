// Runs a command so that it can be ended at once, with everything that it has started.
#pragma once

#include <filesystem>
#include <functional>

#include "launch.h"
#include "sandbox/sandbox.h"

namespace opmem::fit {

/// Thrown when a signal asks this process to end. The command has been killed.
struct Interrupted {
  int signal;
};

/// A descriptor to read while the command runs.
struct Watch {
  int descriptor = -1;
  std::function<bool()> on_readable;  ///< Returns true to end the command, whose status is then 0.
};

/// No process of the command is left afterwards. `prepare` runs in a child, to set the environment.
/// The sandbox may be null.
Ending run_kept(const std::vector<std::string>& command, const sandbox::Sandbox* sandbox,
                const Watch& watch, const std::function<void()>& prepare);

}  // namespace opmem::fit
