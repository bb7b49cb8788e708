// The command line's side of the sandbox, for `opmem fit` and `opmem run --virtual-gpu`.
#pragma once

#include <optional>

#include "fit/sandbox/sandbox.h"

namespace opmem::cli {

struct SandboxArguments {
  std::vector<std::string> writable;
  bool allows_network = false;
  bool is_off = false;
};

/// Says which protections the flags take away. Empty with --no-sandbox.
std::optional<sandbox::Options> sandbox_options(const SandboxArguments& arguments);

/// Says what the system refused, and names --no-sandbox.
std::string unavailable_text(const sandbox::Unavailable& error);

/// Moves the files that the program wrote into the `-o` folder, if there is one, and returns where
/// they are. A failure is printed, and does not change the run's result.
std::filesystem::path keep_files_in(const std::string& folder, const sandbox::Effects& effects);

/// A line for the files, and one for each refusal. `kept` is where the files are now, if anywhere.
std::string effects_text(const sandbox::Effects& effects, const std::filesystem::path& kept);

}  // namespace opmem::cli
