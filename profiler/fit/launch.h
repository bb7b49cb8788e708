// Starts a command with opmem in it. `opmem run` shares this with the trials.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "virtual_gpu/cards.h"

namespace opmem::fit {

using Command = std::vector<std::string>;

/// How a command ended.
struct Ending {
  int status = 0;
  int signal = 0;  ///< The signal that killed it, if one did.
  int process = 0;
};

/// The folder of this executable, and that of the libraries that were installed with it.
std::filesystem::path program_folder();
std::filesystem::path library_folder();

// These change this process's environment, for the command to inherit.

/// Puts an entry first in a list, such as PATH.
void prepend(const char* variable, const std::string& entry);
/// Makes each Python process join the run.
void join_python_processes();
/// Makes the command find that machine, and no real card.
void use_virtual_gpu(const virtual_gpu::Machine& machine);

/// Replaces this process, or says why it cannot and ends with a shell's status: 127 or 126.
[[noreturn]] void execute(const std::string& program, const Command& words);

}  // namespace opmem::fit
