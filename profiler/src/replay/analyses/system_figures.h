// What pools and the system say of each device, to set beside our own count.
#pragma once

#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

/// What the system said, and the device's sums just then. A negative figure is unknown.
struct Sample {
  std::int64_t system = -1;
  std::int64_t malloc_retained = -1;
  std::int64_t system_high = -1;  // Since the process began.
  Ledger ledger;
  std::optional<std::int64_t> imports = {};  // Until then. Unknown in format 1, as is the next.
  std::optional<std::int64_t> own = {};

  void fields(auto& field) {
    field(1, system);
    field(2, malloc_retained);
    field(3, system_high);
    field(4, ledger);
    field(5, imports);
    field(6, own);
  }
};

struct SystemFigures {
  /// The figures that imports must not be blamed on the program for.
  struct Levels {
    std::int64_t untracked = 0;
    std::int64_t retained = 0;
    std::int64_t outside_malloc = 0;

    void fields(auto& field) {
      field(1, untracked);
      field(2, retained);
      field(3, outside_malloc);
    }
  };

  struct Device {
    std::map<std::uint64_t, std::int64_t> segments;    // Address to size, of the known ones.
    std::map<std::uint64_t, std::int64_t> expandable;  // Likewise, with neighbours joined.
    std::map<std::uint64_t, SegmentUse> uses;          // Each holds from its address to the next.
    std::optional<Sample> first;
    std::optional<Sample> highest;  // The one nearest to the peak.
    std::optional<Sample> last;
    std::int64_t high = -1;      // The most that the system is known to have seen in the profile.
    std::int64_t most_live = 0;  // At any sample.

    Levels accounted;  // What was there at the start, and what imports have added.
    std::optional<Levels> before_import;
    std::int64_t imports = 0;
    // The most that these have risen above `accounted`.
    std::int64_t most_retained = 0;
    std::int64_t most_outside_malloc = 0;
    /// Since the last sample: the freed bytes that a lower threshold for mmap would have kept out
    /// of malloc's heap.
    std::int64_t freed_in_heap = 0;
    /// The part of malloc's free space that such frees can explain, now and at most.
    std::int64_t kept_of_freed = 0;
    std::int64_t most_kept_of_freed = 0;

    SegmentUse use_at(std::uint64_t address) const {
      const auto after = uses.upper_bound(address);
      return after == uses.begin() ? SegmentUse{} : std::prev(after)->second;
    }

    void fields(auto& field) {
      field(1, segments);
      field(2, first);
      field(3, highest);
      field(4, last);
      field(5, high);
      field(6, most_live);
      field(7, accounted);
      field(8, before_import);
      field(9, imports);
      field(10, most_retained);
      field(11, most_outside_malloc);
      field(12, freed_in_heap);
      field(13, kept_of_freed);
      field(14, most_kept_of_freed);
      field(15, expandable);
      field(100, uses);
    }
  };

  ById<Device> devices;

  [[gnu::noinline]] void on(const SegmentChanged& event);

  void on(const BlockDied& event) {
    constexpr std::int64_t kLowerThreshold = std::int64_t{64} << 10;
    constexpr std::int64_t kHighestThreshold = std::int64_t{32} << 20;  // glibc's own.
    const std::int64_t size = event.block.size;
    if (size >= kLowerThreshold && size <= kHighestThreshold)
      devices[event.device].freed_in_heap += size;
  }

  [[gnu::noinline]] void on(const SystemSampled& event);

  void fields(auto& field) { field(1, devices); }
};

}  // namespace opmem::replay::analyses
