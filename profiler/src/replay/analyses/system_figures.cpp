#include "replay/analyses/system_figures.h"

#include <algorithm>
#include <utility>

namespace opmem::replay::analyses {
namespace {

// A block's pages become resident as it is filled, which may be after a few small blocks have gone.
bool is_nearer_to_peak(const SystemFigures::Device& device, const Sample& sample) {
  constexpr std::int64_t kNegligibleShare = 100;
  if (!device.highest) return true;
  const std::int64_t most = std::max(device.most_live, device.highest->ledger.live);
  return sample.ledger.live >= most || (sample.own && sample.system > device.highest->system &&
                                        sample.ledger.live >= most - most / kNegligibleShare);
}

void follow_imports(SystemFigures::Device& device, const records::Sample& sample,
                    const Ledger& ledger) {
  const SystemFigures::Levels now{sample.system - ledger.live - ledger.pools_cached - sample.own,
                                  sample.malloc_retained, sample.outside_malloc - sample.own};
  if (!device.first) device.accounted = now;
  if (sample.import_begins) device.before_import = now;
  if (sample.import_ends && device.before_import) {
    const SystemFigures::Levels before = *std::exchange(device.before_import, std::nullopt);
    device.imports += std::max<std::int64_t>(now.untracked - before.untracked, 0);
    device.accounted.retained += std::max<std::int64_t>(now.retained - before.retained, 0);
    device.accounted.outside_malloc +=
        std::max<std::int64_t>(now.outside_malloc - before.outside_malloc, 0);
  }
  if (device.before_import) return;
  device.most_retained = std::max(device.most_retained, now.retained - device.accounted.retained);
  device.most_outside_malloc =
      std::max(device.most_outside_malloc, now.outside_malloc - device.accounted.outside_malloc);
}

// Free space that appears with no large free is that of small objects, which no threshold helps.
void follow_free_space(SystemFigures::Device& device, std::int64_t retained) {
  const std::int64_t freed = std::exchange(device.freed_in_heap, 0);
  if (retained < 0 || !device.last || device.last->malloc_retained < 0) return;
  const std::int64_t change = std::min(retained - device.last->malloc_retained, freed);
  device.kept_of_freed = std::max<std::int64_t>(device.kept_of_freed + change, 0);
  device.most_kept_of_freed = std::max(device.most_kept_of_freed, device.kept_of_freed);
}

// Adds a range to a set of ranges that never touch, or with a negative `change` takes it out.
void map_or_unmap(std::map<std::uint64_t, std::int64_t>& ranges, std::uint64_t start,
                  std::int64_t change) {
  const std::uint64_t end = start + static_cast<std::uint64_t>(std::abs(change));
  const auto end_of = [](auto range) { return range->first + range->second; };
  std::uint64_t low = start;
  std::uint64_t high = end;
  auto touched = ranges.lower_bound(start);
  if (touched != ranges.begin() && end_of(std::prev(touched)) >= start) --touched;
  for (; touched != ranges.end() && touched->first <= end; touched = ranges.erase(touched)) {
    low = std::min(low, touched->first);
    high = std::max(high, end_of(touched));
  }
  const auto keep = [&](std::uint64_t from, std::uint64_t to) {
    if (from < to) ranges[from] = static_cast<std::int64_t>(to - from);
  };
  if (change > 0) return keep(low, high);
  keep(low, start);
  keep(end, high);
}

}  // namespace

void SystemFigures::on(const SegmentChanged& event) {
  Device& device = devices[event.device];
  if (event.change > 0) {
    const std::uint64_t end = std::max(event.address, event.address + event.change);
    device.uses.erase(device.uses.lower_bound(event.address), device.uses.lower_bound(end));
    device.uses[event.address] = event.use;
  } else if (!event.expandable) {  // A later part of an expandable one may stay.
    device.uses.erase(event.address);
  }
  if (event.expandable) return map_or_unmap(device.expandable, event.address, event.change);
  if (event.change > 0) device.segments[event.address] = event.change;
  if (event.change < 0) device.segments.erase(event.address);
}

void SystemFigures::on(const SystemSampled& event) {
  const records::Sample& given = event.sample;
  Device& device = devices[given.device];
  Sample sample{given.system, given.malloc_retained, given.system_high, event.ledger};
  if (given.own >= 0 && given.system >= 0) {
    follow_imports(device, given, event.ledger);
    sample.imports = device.imports;
    sample.own = given.own;
  }
  follow_free_space(device, given.malloc_retained);
  if (!device.first) device.first = sample;
  // The process's own high-water mark counts only if it was set during the profile.
  const bool is_new_record = sample.system_high > device.first->system_high;
  device.high = std::max(device.high, is_new_record ? sample.system_high : sample.system);
  if (is_nearer_to_peak(device, sample)) device.highest = sample;
  device.most_live = std::max(device.most_live, sample.ledger.live);
  device.last = sample;
}

}  // namespace opmem::replay::analyses
