// The command line's side of the virtual GPU.
#pragma once

#include <string>
#include <vector>

#include "cli/traces/traces.h"

namespace opmem::cli {

struct Guess {
  std::string line;  ///< The program's own. Empty if it is not known.
  std::string what;
  std::vector<std::string> libraries = {};  ///< The lines inside that one at which it happened.

  /// " (in resnet.py:146 and 5 more)", or empty.
  std::string within() const;
};

/// Adds each line's guess of one kind once, in order of their first occurrence.
void add_guesses(const Report& report, std::vector<Guess>& guesses);

/// Lists each guessed line once. Empty if there is none.
std::string guesses_text(const std::vector<Guess>& guesses);
std::string guesses_text(const std::vector<Trace>& traces);

}  // namespace opmem::cli
