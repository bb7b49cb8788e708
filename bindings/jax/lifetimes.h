// When each planned block lives, on a line of time that runs through every loop body and branch
// once.
#pragma once

#include "aliases.h"

namespace opmem::jax_adapter {

struct Lifetime {
  Location made_at;
  std::size_t size = 0;
  /// Step `n` of the schedule begins at time `2n + 1` and ends at `2n + 2`, so that a block can be
  /// freed as the op that overwrites it begins, or as its last reader ends.
  std::size_t start = 0;
  std::size_t end = 0;
};

class Schedule {
 public:
  /// Throws std::exception if the module has no schedule.
  Schedule(const Module& module, const Assignment& assignment);

  /// The blocks that come and go in an allocation, in order of their start. At no time do two of
  /// them share a byte.
  std::vector<Lifetime> lifetimes(const Allocation& allocation) const;

  /// Where the block is in the tuple of results.
  std::vector<Id> result_index(const Allocation& allocation) const;

 private:
  struct Timing {
    std::size_t step = 0;
    std::size_t last_read = 0;
  };

  void flatten(Id computation);

  const Module& module_;
  const Assignment& assignment_;
  Aliases aliases_;
  std::map<Id, Timing> timings_;
};

}  // namespace opmem::jax_adapter
