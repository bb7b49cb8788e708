#include "replay/lenders.h"

namespace opmem::replay {

Block* Lenders::find(DeviceState& device, std::uint64_t address, std::int64_t size) {
  if (device_ == &device) {
    Block* const lender = find_in_order(device, address, size);
    if (lender != nullptr || !outdated_) return lender;
  }
  device_ = nullptr;  // Until the order is whole.
  starts_.clear();
  for (const auto& [key, block] : device.blocks) {
    if (key.source == trace::Source::kObserved) starts_.push_back(key.address);
  }
  std::sort(starts_.begin(), starts_.end());
  device_ = &device;
  outdated_ = false;
  return find_in_order(device, address, size);
}

void Lenders::add(const DeviceState& device, std::uint64_t address) {
  if (device_ != &device) return;
  starts_.insert(std::upper_bound(starts_.begin(), starts_.end(), address), address);
}

Block* Lenders::find_in_order(DeviceState& device, std::uint64_t address, std::int64_t size) const {
  const auto after = std::upper_bound(starts_.begin(), starts_.end(), address);
  if (after == starts_.begin()) return nullptr;
  const auto entry = device.blocks.find({after[-1], trace::Source::kObserved});
  if (entry == device.blocks.end()) return nullptr;
  const bool holds = address - after[-1] + size <= static_cast<std::uint64_t>(entry->second.size);
  return holds ? &entry.value() : nullptr;
}

}  // namespace opmem::replay
