#pragma once

#include <c10_mem/allocation.h>

#include <cstdint>
#include <set>
#include <tuple>
#include <vector>

namespace c10_mem {

/// Requests share a segment only if they are in one bin.
struct Bin {
  std::uintptr_t stream = 0;
  bool small = false;  // Small blocks would pin large segments.

  auto operator<=>(const Bin&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Range;

struct BySize {
  using is_transparent = void;
  using Key = std::tuple<Bin, std::size_t, std::uintptr_t>;

  static Key key(const Key& key) { return key; }
  static Key key(const Range* range);
  bool operator()(const auto& a, const auto& b) const { return key(a) < key(b); }
};

/// A piece of a segment. The pieces of one segment tile it, and form a list in address order.
struct Range {
  Bin bin;
  std::uintptr_t address = 0;
  std::size_t size = 0;
  Range* previous = nullptr;
  Range* next = nullptr;
  /// Its entry in the set of free ranges, which it holds while it is in use. So a free, which must
  /// not fail, allocates nothing.
  std::set<Range*, BySize>::node_type entry;
  std::vector<Stream> other_streams;  // Given to record_stream.

  bool is_free() const { return entry.empty(); }
};

inline BySize::Key BySize::key(const Range* range) {
  return {range->bin, range->size, range->address};
}

/// Owns the ranges of a pool's segments, and finds, splits and merges the free ones.
class FreeRanges {
 public:
  FreeRanges() = default;
  FreeRanges(const FreeRanges&) = delete;
  FreeRanges& operator=(const FreeRanges&) = delete;
  ~FreeRanges();

  /// Returns the range, which is free. It stays the first of its segment.
  Range& add_segment(Bin bin, std::uintptr_t address, std::size_t size);
  /// `range` must be free and span its segment.
  void remove_segment(Range& range) noexcept;

  /// The smallest free range that fits at this alignment, or null.
  Range* find(Bin bin, std::size_t size, std::size_t alignment) const;
  /// Puts the first `size` bytes of a free range in use, or all of it if too little would be left.
  void take(Range& range, std::size_t size, std::size_t least_remainder);
  void put_back(Range& range) noexcept;

 private:
  using Set = std::set<Range*, BySize>;

  Range& spare();
  void absorb_next(Range& range) noexcept;

  Set free_;
  Range* spares_ = nullptr;  // Linked by `next`; each holds an entry.
};

}  // namespace c10_mem
