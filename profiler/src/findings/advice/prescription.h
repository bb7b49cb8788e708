// Chooses among remedies, and how much of each.
#pragma once

#include "findings/advice/remedy.h"

namespace opmem::report::advice {

struct Prescribed {
  const Remedy* remedy;
  std::size_t dose;
  Highest peak = {};  // Once it is applied.
};

/// Each remedy that helps on its own, largest saving first. `before` is the peak to improve on.
std::vector<Prescribed> each_alone(const Search& search, std::int64_t before);

/// Few and cheap remedies that meet the budget together, or else get as low as any can. Each peak
/// is with those before it applied.
std::vector<Prescribed> within_budget(const Search& search, std::int64_t before,
                                      std::int64_t budget);

}  // namespace opmem::report::advice
