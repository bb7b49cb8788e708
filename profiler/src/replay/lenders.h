// A tensor may borrow a part of another block, such as a mapped file. Its bytes must count once.
#pragma once

#include "replay/device_state.h"

namespace opmem::replay {

/// Finds the observed block that holds a range. Few profiles ask, so the blocks are put in order
/// only when one does, and again only if the old order has no answer.
class Lenders {
 public:
  Block* find(DeviceState& device, std::uint64_t address, std::int64_t size);

  /// After an allocation or a free.
  void outdate() { outdated_ = true; }
  /// For a block that joins the device with no allocation.
  void add(const DeviceState& device, std::uint64_t address);

 private:
  Block* find_in_order(DeviceState& device, std::uint64_t address, std::int64_t size) const;

  const DeviceState* device_ = nullptr;
  bool outdated_ = false;
  std::vector<std::uint64_t> starts_;
};

}  // namespace opmem::replay
