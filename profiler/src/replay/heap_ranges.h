// Which bytes of heap blocks are still the heap's. A tensor allocator gets its memory from malloc
// and then reports it, and those bytes must count once.
#pragma once

#include <optional>

#include "replay/device_state.h"

namespace opmem::replay {

using HeapRanges = std::map<std::uint64_t, HeapRange>;

struct HeapPiece {
  std::uint64_t block = 0;
  std::int64_t size = 0;
};

/// Whether any of the bytes from `start` to `end` is the heap's.
bool overlaps(const HeapRanges& ranges, std::uint64_t start, std::uint64_t end);

/// Takes out the first piece that lies from `start` to `end`, if there is one.
std::optional<HeapPiece> take_piece(HeapRanges& ranges, std::uint64_t start, std::uint64_t end);

/// Takes out all that is left of a block.
void forget_block(HeapRanges& ranges, std::uint64_t block);

}  // namespace opmem::replay
