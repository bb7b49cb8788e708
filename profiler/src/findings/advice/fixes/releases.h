// When the user's code could let go of each block, without breaking the program.
#pragma once

#include <functional>

#include "findings/advice/fix.h"

namespace opmem::report::advice {

/// The earliest point at which a block can be freed.
struct Release {
  Tick tick = kNever;  // kNever if the user cannot drop it.
  Id statement = 0;    // The last to use it, or 0 for backward.
  bool after_loop = false;
  bool is_code_known = false;              // It shows that no branch reads the block later.
  Index call = 0;                          // With no stacks, this takes the place of `statement`.
  std::pair<Tick, Tick> replaced_in = {};  // From its end to the next op, if `is_replaced`.
  bool is_replaced = false;  // Just before `statement`, which assigns its variable anew.
};

/// Gives the release of a block, by its life. It is valid for as long as the search is.
std::function<Release(Index)> find_releases(const Search& search);

}  // namespace opmem::report::advice
