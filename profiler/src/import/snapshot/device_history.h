// A snapshot has a device's last events and its state after them. This works out the state before
// them, and each block's size, of which an event gives only the part that was requested.
#pragma once

#include "import/snapshot/snapshot.h"

namespace opmem::imports {

struct Change {
  enum class Kind : std::uint8_t {
    kOlder,  // A block from before the first event. These come first.
    kOlderWaiting,
    kAlloc,
    kFree,
    kFreeAndWait,  // It is not used again until other streams are done with it,
    kEndWait,      // which is now.
    kAsListed,     // Not about a block: the entry has all the details.
  };

  std::uint32_t entry;  // Gives the time and the stack.
  std::uint32_t block;  // Into DeviceHistory::blocks.
  Kind kind;
  bool in_private_pool = false;  // Of a segment.
};

struct DeviceHistory {
  struct Block {
    std::uint64_t address;
    std::int64_t size;
    bool in_private_pool;
    bool may_be_larger;  // By up to kMostUnsplit.
  };

  std::vector<Segment> older_segments;
  std::deque<Block> blocks;
  std::deque<Change> changes;
  /// How often the events contradict each other, or the state after them.
  std::int64_t mismatches = 0;
  /// A block lies in no segment, so the file lacks some, and with them their older blocks.
  bool lacks_segments = false;
  /// The recording was on before the first event.
  bool is_cut = false;
};

/// Adds entries to the snapshot for the changes that it has none for.
DeviceHistory history_of(MemorySnapshot& snapshot, const DeviceDump& dump);

}  // namespace opmem::imports
