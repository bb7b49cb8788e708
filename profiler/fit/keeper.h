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

/// Runs the command until it ends or `stop_file` appears, when the status is 0. No process of its
/// own is left. `prepare` runs in a child, to set the environment. The sandbox may be null.
Ending run_kept(const std::vector<std::string>& command, const sandbox::Sandbox* sandbox,
                const std::filesystem::path& stop_file, const std::function<void()>& prepare);

}  // namespace opmem::fit
