#pragma once

#include <set>

#include "hlo.h"

namespace opmem::jax_adapter {

/// Whether the instruction's work is that of other scheduled computations, as a loop's is.
bool runs_computations(const Instruction& instruction);

/// Follows a value through tuples, loops, calls and branches. An assignment's own list of aliases
/// leaves these out.
class Aliases {
 public:
  Aliases(const Module& module, const Assignment& assignment);

  /// Where a value is defined, and every other place where it appears.
  std::set<Location> of(const Location& definition) const;

 private:
  std::vector<Location> next(const Location& location) const;
  void enter(Id computation, Id number, const Location& location,
             std::vector<Location>& into) const;

  const Module& module_;
  std::set<Location> definitions_;
  std::multimap<Id, Id> callers_;  // By the root of the computation that they run.
};

}  // namespace opmem::jax_adapter
