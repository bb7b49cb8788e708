#include "replay/heap_ranges.h"

namespace opmem::replay {
namespace {

HeapRanges::const_iterator first_overlap(const HeapRanges& ranges, std::uint64_t start,
                                         std::uint64_t end) {
  if (start >= end) return ranges.end();
  const auto next = ranges.upper_bound(start);
  if (next != ranges.begin() && std::prev(next)->second.end > start) return std::prev(next);
  return next != ranges.end() && next->first < end ? next : ranges.end();
}

}  // namespace

bool overlaps(const HeapRanges& ranges, std::uint64_t start, std::uint64_t end) {
  return first_overlap(ranges, start, end) != ranges.end();
}

std::optional<HeapPiece> take_piece(HeapRanges& ranges, std::uint64_t start, std::uint64_t end) {
  const auto found = first_overlap(ranges, start, end);
  if (found == ranges.end()) return std::nullopt;
  const auto [from, range] = *found;
  ranges.erase(found);
  if (from < start) ranges[from] = {start, range.block};
  if (end < range.end) ranges[end] = {range.end, range.block};
  return HeapPiece{range.block,
                   static_cast<std::int64_t>(std::min(end, range.end) - std::max(start, from))};
}

void forget_block(HeapRanges& ranges, std::uint64_t block) {
  auto next = ranges.lower_bound(block);
  while (next != ranges.end() && next->second.block == block) next = ranges.erase(next);
}

}  // namespace opmem::replay
