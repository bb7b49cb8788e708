// Each device's peak without the blocks that are older than the profile, which only some options
// find. Until one of those is freed the ordinary peak serves, so this follows only what comes
// after.
#pragma once

#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

struct NewBlocksPeak {
  ById<std::int64_t> devices;

  void on(const BlockBorn& event) {
    if (event.ledger.preexisting == 0) return;
    std::int64_t& peak = devices[event.device];
    peak = std::max(peak, event.ledger.live - event.ledger.preexisting);
  }

  void fields(auto& field) { field(1, devices); }
};

}  // namespace opmem::replay::analyses
