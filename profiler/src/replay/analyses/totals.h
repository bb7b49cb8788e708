// What each device has allocated and freed in all.
#pragma once

#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

struct Totals {
  struct Device {
    std::int64_t allocated = 0;
    std::int64_t freed = 0;
    std::int64_t allocations = 0;
    std::int64_t frees = 0;

    void fields(auto& field) {
      field(1, allocated);
      field(2, freed);
      field(3, allocations);
      field(4, frees);
    }
  };

  ById<Device> devices;

  void on(const BlockBorn& event) { add(event.device, event.block.size, 1); }
  void on(const BytesTaken& event) {
    add(event.device, -event.block.size, event.was_all_of_it ? -1 : 0);
  }
  void on(const BlockDied& event) {
    if (event.was_freed) add_free(event.device, event.block.size);
  }
  void on(const UnseenFreed& event) { add_free(event.device, event.size); }

  void fields(auto& field) { field(1, devices); }

 private:
  void add(Id id, std::int64_t bytes, std::int64_t blocks) {
    Device& device = devices[id];
    device.allocated += bytes;
    device.allocations += blocks;
  }
  void add_free(Id id, std::int64_t bytes) {
    Device& device = devices[id];
    device.freed += bytes;
    ++device.frees;
  }
};

}  // namespace opmem::replay::analyses
