// The blocks that a loop leaves behind at each turn, by the retainer that the last walk found.
#pragma once

#include "findings/advice/fix.h"

namespace opmem::report::advice {

struct Leftover {
  Index life = 0;
  Index next = 0;  // The one that the same code made next, or 0.
};

/// Those of retainers with this reason, also ones that have died since. By the retainer's path.
std::map<std::string, std::vector<Leftover>> leftovers(const Search& search,
                                                       RetainerFacts::Reason reason);

}  // namespace opmem::report::advice
