// The blocks whose lives have ended, summed by origin and role. With the live ones, they are all
// that was allocated.
#pragma once

#include "replay/analyses/by_role.h"
#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

struct Lifetimes {
  struct Ended {
    ByRole bytes;
    ByRole blocks;

    void fields(auto& field) {
      field(1, bytes);
      field(2, blocks);
    }
  };

  ById<Ended> ended;  // By origin.

  void on(const BlockDied& event) {
    if (event.block.is_preexisting()) return;
    Ended& sums = ended[event.block.origin];
    sums.bytes[event.block.role] += event.block.size;
    ++sums.blocks[event.block.role];
  }

  void fields(auto& field) { field(1, ended, kOrigins); }
};

}  // namespace opmem::replay::analyses
