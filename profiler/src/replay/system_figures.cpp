#include "replay/system_figures.h"

#include <utility>

namespace opmem::replay {

using trace::Extent;
using trace::Record;

void apply_pool(State& state, const Record& record) {
  const Extent in_use = Extent::unpack(record.payload[1]);
  const auto reserved = static_cast<std::int64_t>(record.payload[2]);
  const auto borrowed = static_cast<std::int64_t>(record.payload[3]);
  DeviceState& device = state.devices[in_use.device.index()];

  const Pool now{in_use.size - borrowed, reserved - in_use.size};
  const Pool before = std::exchange(device.pools[record.payload[0]], now);
  device.ledger.pools_in_use += now.in_use - before.in_use;
  device.ledger.pools_cached += now.cached - before.cached;
  if (reserved == 0) device.pools.erase(record.payload[0]);

  const auto change = static_cast<std::int64_t>(record.payload[5]);
  if (change > 0 && borrowed == 0) device.segments[record.payload[4]] = change;
  if (change < 0 && before.in_use >= 0) device.segments.erase(record.payload[4]);
}

void apply_sample(State& state, const Record& record) {
  const Extent extent = Extent::unpack(record.payload[0]);
  DeviceState& device = state.devices[extent.device.index()];
  const Sample sample{(extent.flags & Extent::kUnknown) != 0 ? -1 : extent.size,
                      static_cast<std::int64_t>(record.payload[1]),
                      static_cast<std::int64_t>(record.payload[2]), device.ledger};
  if (!device.first_sample) device.first_sample = sample;
  // The process's own high-water mark counts only if it was set during the profile.
  const bool new_high = sample.system_high > device.first_sample->system_high;
  device.system_high = std::max(device.system_high, new_high ? sample.system_high : sample.system);
  if (!device.highest_sample || sample.ledger.live >= device.highest_sample->ledger.live) {
    device.highest_sample = sample;
  }
  device.last_sample = sample;
}

}  // namespace opmem::replay
