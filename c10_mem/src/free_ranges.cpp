#include "free_ranges.h"

#include <memory>
#include <utility>

namespace c10_mem {

FreeRanges::~FreeRanges() {
  for (const Range* range : free_) delete range;
  while (spares_ != nullptr) delete std::exchange(spares_, spares_->next);
}

Range& FreeRanges::spare() {
  if (spares_ != nullptr) return *std::exchange(spares_, spares_->next);
  auto range = std::make_unique<Range>();
  Set one{range.get()};
  range->entry = one.extract(one.begin());
  return *range.release();
}

Range& FreeRanges::add_segment(Bin bin, std::uintptr_t address, std::size_t size) {
  Range& range = spare();
  range.bin = bin;
  range.address = address;
  range.size = size;
  range.previous = range.next = nullptr;
  free_.insert(std::move(range.entry));
  return range;
}

void FreeRanges::remove_segment(Range& range) noexcept {
  range.entry = free_.extract(&range);
  range.next = std::exchange(spares_, &range);
}

Range* FreeRanges::find(Bin bin, std::size_t size, std::size_t alignment) const {
  auto fit = free_.lower_bound(BySize::Key{bin, size, 0});
  for (; fit != free_.end() && (*fit)->bin == bin; ++fit) {
    if (((*fit)->address & (alignment - 1)) == 0) return *fit;
  }
  return nullptr;
}

void FreeRanges::take(Range& range, std::size_t size, std::size_t least_remainder) {
  Range* const rest = range.size - size >= least_remainder ? &spare() : nullptr;
  range.entry = free_.extract(&range);
  if (rest == nullptr) return;
  rest->bin = range.bin;
  rest->address = range.address + size;
  rest->size = std::exchange(range.size, size) - size;
  rest->previous = &range;
  rest->next = std::exchange(range.next, rest);
  if (rest->next != nullptr) rest->next->previous = rest;
  free_.insert(std::move(rest->entry));
}

void FreeRanges::put_back(Range& range) noexcept {
  Range* merged = &range;
  if (range.next != nullptr && range.next->is_free()) {
    range.next->entry = free_.extract(range.next);
    absorb_next(range);
  }
  if (range.previous != nullptr && range.previous->is_free()) {
    merged = range.previous;
    merged->entry = free_.extract(merged);
    absorb_next(*merged);
  }
  free_.insert(std::move(merged->entry));
}

void FreeRanges::absorb_next(Range& range) noexcept {
  Range& next = *range.next;
  range.size += next.size;
  range.next = next.next;
  if (range.next != nullptr) range.next->previous = &range;
  next.next = std::exchange(spares_, &next);
}

}  // namespace c10_mem
