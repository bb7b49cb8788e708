// Chooses among fixes, and the level of each.
#pragma once

#include "findings/advice/fix.h"

namespace opmem::report::advice {

struct Selected {
  const Fix* fix;
  std::size_t level;
  Highest peak = {};                                                // Once it is applied.
  std::optional<std::pair<std::int64_t, std::int64_t>> range = {};  // See opmem::Fix.
};

/// Each fix that helps on its own, largest saving first. `before` is the peak to improve on.
std::vector<Selected> each_alone(const Search& search, std::int64_t before);

/// Few and cheap fixes that meet the budget together, or else get as low as any can. Each peak
/// is with those before it applied.
std::vector<Selected> within_budget(Search& search, std::int64_t before, std::int64_t budget);

}  // namespace opmem::report::advice
