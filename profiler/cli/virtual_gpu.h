// The command line's side of the virtual GPU.
#pragma once

#include <string>
#include <vector>

#include "traces.h"
#include "virtual_gpu/cards.h"

namespace opmem::cli {

/// Reads CARD[:COUNT]. Throws std::invalid_argument, which names `option` and lists the cards.
virtual_gpu::Machine machine_named(const std::string& machine, const char* option);

/// Sets the environment in which the command finds that machine, and no real card.
void use_virtual_gpu(const virtual_gpu::Machine& machine);

struct Guess {
  std::string line;  ///< The program's own. Empty if it is not known.
  std::string what;
  std::vector<std::string> libraries = {};  ///< The lines inside that one at which it happened.

  /// " (in resnet.py:146 and 5 more)", or empty.
  std::string within() const;
};

/// Each line's guess of one kind once, in order of their first occurrence.
std::vector<Guess> guesses_of(const std::vector<Trace>& traces);

/// Lists each guessed line once. Empty if there is none.
std::string guesses_text(const std::vector<Trace>& traces);

}  // namespace opmem::cli
