#include "replay/analyses/device_rows.h"

#include <utility>

namespace opmem::replay::analyses {

Rows& DeviceRows::separate(Id device) {
  const auto copy_for = [&](Id owner) -> Rows& {
    Rows& rows = separate_[owner] = static_cast<const Rows&>(*this);
    rows.reader = nullptr;
    return rows;
  };
  if (only_accelerator_ != kCpu) copy_for(std::exchange(only_accelerator_, kCpu));
  if (!separate_.contains(device)) copy_for(device).clear_accelerators();
  return separate_[device];
}

void DeviceRows::add_accelerator(Id device) {
  if (!has_every_device_ || separate_.contains(device)) return;
  if (only_accelerator_ == kCpu && separate_.empty()) {
    only_accelerator_ = device;
  } else if (separate_.size() < kMaxSeparate) {
    separate(device);
  } else {
    has_every_device_ = false;
  }
}

bool DeviceRows::restore(const ProcessState& process) {
  if (separate_.size() > kMaxSeparate + 1) return false;
  if (!has_every_device_ && separate_.empty()) {  // The checkpoint may be older than these fields.
    std::vector<Id> used;
    for (Id device = 1; device < process.devices.size(); ++device) {
      if (process.devices[device].used) used.push_back(device);
    }
    has_every_device_ = used.size() <= 1;
    only_accelerator_ = used.size() == 1 ? used.front() : kCpu;
  }
  for (auto& [device, rows] : separate_) rows.restore(process);
  return Rows::restore(process);
}

}  // namespace opmem::replay::analyses
