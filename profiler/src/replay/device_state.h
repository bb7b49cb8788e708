// What one device holds now, and what it held at its peak.
#pragma once

#include <opmem/role.h>

#include <map>

#include "replay/call_tree.h"
#include "replay/curve.h"

namespace opmem::replay {

/// The attribution record that blocks point to.
struct Origin {
  Id node = 0;
  Place place = {};
  Id tag = 0;
  std::int16_t device = -1;  // Device::index().
  std::uint16_t source_code = 0;

  trace::Source source() const { return static_cast<trace::Source>(source_code); }

  bool operator==(const Origin&) const = default;
  void fields(auto& archive) { archive(node, place, tag, device, source_code); }
};

struct Block {
  std::int64_t size = 0;
  std::int64_t requested = 0;
  std::uint64_t ticket = 0;    // Of its allocation; 0 if it is older than the profile.
  std::uint64_t last_use = 0;  // A ticket.
  Id last_use_stack = 0;
  Id origin = 0;
  Id name = 0;
  Id module = 0;  // Its owner, where that is known; otherwise the origin's module applies.
  Id tensor = 0;
  Role role = Role::kOther;
  bool role_inferred = false;
  bool pooled = false;
  bool reused = false;

  bool is_preexisting() const { return ticket == 0; }
  void fields(auto& archive) {
    archive(size, requested, ticket, last_use, last_use_stack, origin, name, module, tensor, role,
            role_inferred, pooled, reused);
  }
};

/// What tells a device's live blocks apart.
struct BlockKey {
  std::uint64_t address = 0;
  trace::Source source = trace::Source::kObserved;

  struct Hash {
    std::size_t operator()(const BlockKey& key) const {
      return trace::mix(key.address + static_cast<std::uint64_t>(key.source));
    }
  };
  bool operator==(const BlockKey&) const = default;
  void fields(auto& archive) { archive(address, source); }
};

/// A part of a heap block from which no other block has been reported.
struct HeapRange {
  std::uint64_t end = 0;
  std::uint64_t block = 0;  // The address of the heap block.

  void fields(auto& archive) { archive(end, block); }
};

struct PlacedBlock {
  std::uint64_t address = 0;
  Block block;

  void fields(auto& archive) { archive(address, block); }
};

/// A device's sums at one instant.
///
/// Blocks older than the profile are live from its start, but are found later. So `live` and
/// `preexisting` leave out DeviceState::found, and no past instant changes when one is found.
struct Ledger {
  std::int64_t live = 0;
  std::int64_t preexisting = 0;
  std::int64_t rounding = 0;      // Actual less requested sizes.
  std::int64_t pooled = 0;        // The live bytes that we saw pools hand out,
  std::int64_t pools_in_use = 0;  // and those that the pools themselves count.
  std::int64_t pools_cached = 0;

  void fields(auto& archive) {
    archive(live, preexisting, rounding, pooled, pools_in_use, pools_cached);
  }
};

/// An allocation, or a failed one, and the device's state just then.
struct Moment {
  std::uint64_t ticket = 0;
  std::uint64_t op_ticket = 0;  // The first ticket of the op that was running.
  std::int64_t time = 0;
  std::int64_t step = 0;  // Steps completed.
  Id origin = 0;
  Ledger ledger;

  void fields(auto& archive) { archive(ticket, op_ticket, time, step, origin, ledger); }
};

/// What the system said, and the device's state just then. A negative figure is unknown.
struct Sample {
  std::int64_t system = -1;
  std::int64_t malloc_retained = -1;
  std::int64_t system_high = -1;  // Since the process began.
  Ledger ledger;

  void fields(auto& archive) { archive(system, malloc_retained, system_high, ledger); }
};

struct Pool {
  std::int64_t in_use = 0;  // Less what it borrowed, which its upstream counts as in use.
  std::int64_t cached = 0;

  void fields(auto& archive) { archive(in_use, cached); }
};

struct DeviceState {
  static constexpr std::size_t kRecentFrees = 4096;

  std::int64_t allocated = 0;
  std::int64_t freed = 0;
  std::int64_t allocations = 0;
  std::int64_t frees = 0;

  Ledger ledger;
  RoleBytes roles = {};  // Like the ledger, without `found_by_role`.
  RoleBytes found_by_role = {};
  std::int64_t found = 0;
  tsl::robin_map<BlockKey, Block, BlockKey::Hash> blocks;
  std::map<std::uint64_t, HeapRange> heap_ranges;  // By start.

  /// The blocks live at the peak are those in `blocks` with no later ticket, and these.
  Moment peak;
  std::vector<PlacedBlock> freed_since_peak;
  std::array<std::optional<std::int64_t>, kPhases> phase_highs;
  Curve curve;

  std::map<std::uint64_t, Pool> pools;
  std::map<std::uint64_t, std::int64_t> segments;  // Address to size, of those seen to come.
  std::optional<Sample> first_sample;
  std::optional<Sample> highest_sample;  // The one with the most live bytes.
  std::optional<Sample> last_sample;
  std::int64_t system_high = -1;  // The most that the system is known to have seen in the profile.

  /// Addresses freed and not allocated since, by hash: a second free of one is not an old block's.
  std::vector<std::uint64_t> recent_frees = std::vector<std::uint64_t>(kRecentFrees);

  std::int64_t live() const { return ledger.live + found; }
  std::int64_t peak_bytes() const { return peak.ledger.live + found; }

  void fields(auto& archive) {
    archive(allocated, freed, allocations, frees, ledger, roles, found_by_role, found, blocks,
            heap_ranges, peak, freed_since_peak, phase_highs, curve, pools, segments, first_sample,
            highest_sample, last_sample, system_high, recent_frees);
  }
};

}  // namespace opmem::replay
