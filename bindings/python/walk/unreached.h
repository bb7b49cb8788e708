// Roots for what the program's variables do not reach: native code's objects, and garbage.
#pragma once

#include "routes.h"

namespace opmem::walk {

/// What has an owner that the walk cannot see.
std::vector<Root> native_roots(const Holders& holders, const Routes& routes);

/// Once those have been followed too, only cycles hold the rest. This gives one object of each.
std::vector<Root> cycle_roots(const Holders& holders, const Routes& routes);

}  // namespace opmem::walk
