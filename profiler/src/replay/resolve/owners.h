// The interval map that says which block owns a byte.
#pragma once

#include <climits>
#include <map>

#include "replay/resolve/block.h"

namespace opmem::replay {

/// What tells a device's live blocks apart.
struct BlockKey {
  std::uint64_t address = 0;
  Source source = Source::kObserved;

  bool operator==(const BlockKey&) const = default;
};

/// Disjoint ranges of one device's addresses, each with its owner.
class Owners {
 public:
  struct Range {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    BlockKey owner;
  };

  bool empty() const { return ranges_.empty(); }

  /// The first part of the bytes from `start` to `end` whose owner's precedence is below `below`.
  std::optional<Range> first_in(std::uint64_t start, std::uint64_t end, int below = INT_MAX) const;

  /// Gives these bytes to `owner`, whoever had them.
  [[gnu::noinline]] void assign(std::uint64_t start, std::uint64_t end, const BlockKey& owner);
  /// Gives them to nobody.
  void clear(std::uint64_t start, std::uint64_t end);
  /// The same for those that `owner` still has, up to `end`.
  void release(const BlockKey& owner, std::uint64_t end);

  /// Whether the ranges are in order and none is empty.
  bool is_valid() const;

  void fields(auto& field) { field(1, ranges_); }

 private:
  struct Entry {
    std::uint64_t end = 0;
    BlockKey owner;

    void fields(auto& field) {
      field(1, end);
      field(2, owner.address);
      field(3, owner.source);
    }
  };

  std::map<std::uint64_t, Entry> ranges_;  // By start.
};

}  // namespace opmem::replay
