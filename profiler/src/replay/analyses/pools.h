// How high each device's pools got by their own count, which includes blocks that we never saw.
#pragma once

#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

struct Pools {
  struct Device {
    std::int64_t most_reserved = 0;
    Moment fullest;  // It has only its ledger, unless a block that we saw made it so.
    bool fullest_at_start = false;
    bool listed = false;

    void fields(auto& field) {
      field(1, most_reserved);
      field(2, fullest);
      field(3, fullest_at_start);
      field(4, listed);
    }
  };

  ById<Device> devices;

  void on(const PoolsChanged& event) {
    Device& device = devices[event.device];
    device.most_reserved = std::max(device.most_reserved, event.ledger.reserved());
    if (event.ledger.pools_in_use <= device.fullest.ledger.pools_in_use) return;
    device.fullest = {.ledger = event.ledger};
    device.fullest_at_start = false;
  }

  void on(const PoolsListed& event) {
    Device& device = devices[event.device];
    if (!device.listed) device.fullest_at_start = device.fullest.ticket == 0;
    device.listed = true;
  }

  // A pool reports its totals just before the block that raised them.
  void on(const BlockBorn& event) {
    if (!event.block.has(Block::kPooled)) return;
    Device& device = devices[event.device];
    if (device.fullest.ticket == 0 && !device.fullest_at_start &&
        event.ledger.pools_in_use == device.fullest.ledger.pools_in_use) {
      device.fullest = event.moment();
    }
  }

  void on(const StepEnded& event) {
    if (!event.restarts) return;
    for (Device& device : devices.values) device.fullest.step = 0;
  }

  void fields(auto& field) { field(1, devices); }
};

}  // namespace opmem::replay::analyses
