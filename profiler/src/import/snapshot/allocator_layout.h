// As much of PyTorch's caching allocator as it takes to know a block's size from its request.
#pragma once

#include <map>

#include "import/snapshot/snapshot.h"

namespace opmem::imports {

/// The allocator does not split a large block if the remainder would be this size or less.
inline constexpr std::int64_t kMostUnsplit = std::int64_t{1} << 20;

/// A device's segments, or the mapped parts of its expandable ones.
class Segments {
 public:
  /// Applies a segment's event, or with `undo` reverses it.
  void apply(const Entry& entry, bool undo = false);
  void add(const Segment& segment);

  /// Null if there is none.
  const Segment* around(std::uint64_t address) const;
  const std::map<std::uint64_t, Segment>& all() const { return by_address_; }

 private:
  void remove(std::uint64_t address, std::int64_t size);

  std::map<std::uint64_t, Segment> by_address_;
};

/// The least that the allocator gives for a request.
std::int64_t rounded(std::int64_t requested, const AllocatorSettings& settings);

/// The size of the block for a request that gets the start of `room` free bytes in a segment.
std::int64_t block_size(std::int64_t requested, std::int64_t room, const Segment& segment,
                        const AllocatorSettings& settings);

/// Whether a block of this size can be larger than its rounded request.
bool may_be_unsplit(std::int64_t size, const Segment& segment, const AllocatorSettings& settings);

}  // namespace opmem::imports
