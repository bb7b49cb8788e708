#include "import/snapshot/allocator_layout.h"

#include <algorithm>
#include <bit>

namespace opmem::imports {

void Segments::apply(const Entry& entry, bool undo) {
  using enum Entry::Action;
  const bool adds = entry.action == kSegmentAlloc || entry.action == kSegmentMap;
  if (adds == undo) return remove(entry.address, entry.size);
  add({entry.address, entry.size, entry.action == kSegmentMap || entry.action == kSegmentUnmap,
       entry.in_private_pool});
}

void Segments::add(const Segment& segment) {
  remove(segment.address, segment.size);
  if (segment.size != 0) by_address_[segment.address] = segment;
}

// An unmap need not match one map, so a range may cut into others.
void Segments::remove(std::uint64_t address, std::int64_t size) {
  const std::uint64_t end = address + size;
  const Segment* const first = around(address);
  auto next = by_address_.lower_bound(first != nullptr ? first->address : address);
  while (size != 0 && next != by_address_.end() && next->first < end) {
    const Segment old = next->second;
    next = by_address_.erase(next);
    const auto keep = [&](std::uint64_t from, std::uint64_t to) {
      if (from >= to) return;
      Segment& part = by_address_[from] = old;
      part.address = from;
      part.size = static_cast<std::int64_t>(to - from);
    };
    keep(old.address, address);
    keep(end, old.address + old.size);
  }
}

const Segment* Segments::around(std::uint64_t address) const {
  const auto after = by_address_.upper_bound(address);
  if (after == by_address_.begin()) return nullptr;
  const Segment& segment = std::prev(after)->second;
  return address - segment.address < static_cast<std::uint64_t>(segment.size) ? &segment : nullptr;
}

std::int64_t rounded(std::int64_t requested, const AllocatorSettings& settings) {
  constexpr std::uint64_t kLeast = 512;
  const std::uint64_t size = std::max<std::uint64_t>(requested, kLeast);
  const int doublings = std::bit_width(size / kMostUnsplit / 2);
  const std::uint64_t divisions =
      settings.divisions[std::min<std::size_t>(doublings, settings.divisions.size() - 1)];
  const bool is_divided = divisions > 1 && divisions <= (size - 1) / kLeast;
  const std::uint64_t unit = is_divided ? std::bit_floor(size) / std::bit_floor(divisions) : kLeast;
  return static_cast<std::int64_t>((size + unit - 1) / unit * unit);
}

bool may_be_unsplit(std::int64_t size, const Segment& segment, const AllocatorSettings& settings) {
  return size > kMostUnsplit && !segment.expandable && !settings.expandable;
}

std::int64_t block_size(std::int64_t requested, std::int64_t room, const Segment& segment,
                        const AllocatorSettings& settings) {
  const std::int64_t size = rounded(requested, settings);
  // The mapped parts of an expandable segment are listed apart, so its `room` is too low.
  if (segment.expandable) return size;
  if (room < size) return std::max(room, requested);
  const bool is_whole =
      may_be_unsplit(size, segment, settings) &&
      (room - size <= kMostUnsplit || static_cast<std::uint64_t>(size) >= settings.max_split_size);
  return is_whole ? room : size;
}

}  // namespace opmem::imports
