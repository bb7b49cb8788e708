#include "import/snapshot/device_history.h"

#include <tsl/robin_set.h>

#include <algorithm>

#include "import/snapshot/allocator_layout.h"

namespace opmem::imports {
namespace {

using Action = Entry::Action;

bool is_free(Action action) {
  return action == Action::kFreeRequested || action == Action::kFreeCompleted;
}
bool is_of_segment(Action action) {
  return action >= Action::kSegmentAlloc && action <= Action::kSegmentUnmap;
}

class Reconstruction {
 public:
  Reconstruction(MemorySnapshot& snapshot, const DeviceDump& dump)
      : snapshot_(snapshot), dump_(dump) {}

  DeviceHistory run() {
    rewind_segments();
    find_older_blocks();
    for (const std::uint32_t id : dump_.trace) play(id);
    if (!dump_.segments.empty()) match_final_blocks();
    return std::move(history_);
  }

 private:
  using Kind = Change::Kind;
  struct Held {
    std::uint32_t block;
    std::int64_t requested;
    bool waits;
  };
  using Place = std::map<std::uint64_t, Held>::iterator;

  void rewind_segments() {
    for (const Segment& segment : dump_.segments) segments_.add(segment);
    for (auto id = dump_.trace.rbegin(); id != dump_.trace.rend(); ++id) {
      const Entry& entry = snapshot_.entries[*id];
      if (is_of_segment(entry.action)) segments_.apply(entry, true);
      has_requests_ |= entry.action == Action::kFreeRequested;
      has_completions_ |= entry.action == Action::kFreeCompleted;
    }
    for (const auto& [address, segment] : segments_.all()) {
      history_.older_segments.push_back(segment);
      history_.is_cut |= segment.has_frames && !segment.expandable;
    }
  }

  // Those that are freed before they are allocated, and those that no event mentions.
  void find_older_blocks() {
    tsl::robin_set<std::uint64_t, trace::Hash> mentioned;
    for (const std::uint32_t id : dump_.trace) {
      const Entry entry = snapshot_.entries[id];
      if (entry.action != Action::kAlloc && !is_free(entry.action)) continue;
      if (!mentioned.insert(entry.address).second || entry.action == Action::kAlloc) continue;
      const bool waits = entry.action == Action::kFreeCompleted && has_requests_;
      add_older({entry.address, 0, entry.size}, waits);  // Its frames may be those of the free.
    }
    for (const FinalBlock& block : dump_.blocks) {
      if (!mentioned.insert(block.address).second) continue;
      add_older(block, block.state == FinalBlock::State::kWaiting);
      history_.is_cut |= block.stack != 0;
    }
    for (auto place = held_.begin(); place != held_.end(); ++place) {
      if (block_at(place).size == 0) settle_size(place, true);
    }
  }

  void add_older(const FinalBlock& block, bool waits) {
    const std::uint32_t entry = add_entry({.size = block.requested, .stack = block.stack});
    hold(block.address, block.requested, block.size)->second.waits = waits;
    add_change(entry, last_block(), waits ? Kind::kOlderWaiting : Kind::kOlder);
  }

  void play(std::uint32_t id) {
    const Entry& entry = snapshot_.entries[id];
    if (entry.action == Action::kAlloc) return allocate(id, entry.address, entry.size, 0);
    if (is_free(entry.action)) return release(id, entry);
    if (entry.action == Action::kOther) return;
    // Older PyTorch gives events no pool, so a freed segment leaves the pool that it was added to.
    const bool leaves =
        entry.action == Action::kSegmentFree || entry.action == Action::kSegmentUnmap;
    const Segment* const known = leaves ? segments_.around(entry.address) : nullptr;
    const bool in_private_pool = known != nullptr ? known->in_private_pool : entry.in_private_pool;
    history_.changes.push_back({id, 0, Kind::kAsListed, in_private_pool});
    if (is_of_segment(entry.action)) segments_.apply(entry);
  }

  // `size` is 0 if it is not known.
  void allocate(std::uint32_t id, std::uint64_t address, std::int64_t requested,
                std::int64_t size) {
    auto next = held_.lower_bound(address);
    if (next != held_.begin()) end_before(id, std::prev(next), address);
    const auto length = static_cast<std::uint64_t>(std::max<std::int64_t>(requested, 1));
    while (next != held_.end() && next->first - address < length) next = evict(id, next);
    const auto place = hold(address, requested, size);
    if (size == 0) settle_size(place, false);
    add_change(id, last_block(), Kind::kAlloc);
  }

  // A block takes the start of a free range, which shows where the block before it ends.
  void end_before(std::uint32_t id, Place before, std::uint64_t address) {
    DeviceHistory::Block& block = block_at(before);
    const std::uint64_t distance = address - before->first;
    if (distance < static_cast<std::uint64_t>(before->second.requested)) {
      evict(id, before);
    } else if (distance <=
               static_cast<std::uint64_t>(block.size) + (block.may_be_larger ? kMostUnsplit : 0)) {
      block.size = static_cast<std::int64_t>(distance);
      block.may_be_larger = false;
    }
  }

  void release(std::uint32_t id, const Entry& entry) {
    const auto place = held_.find(entry.address);
    if (place == held_.end()) {
      ++history_.mismatches;
    } else if (entry.action == Action::kFreeCompleted || !has_completions_) {
      drop(id, place);
    } else if (!std::exchange(place->second.waits, true)) {
      add_change(id, place->second.block, Kind::kFreeAndWait);
    }
  }

  void match_final_blocks() {
    const std::uint32_t now = add_entry({});
    std::map<std::uint64_t, const FinalBlock*> unmatched;
    for (const FinalBlock& block : dump_.blocks) unmatched[block.address] = &block;
    for (auto place = held_.begin(); place != held_.end();) {
      const auto match = unmatched.extract(place->first);
      if (!match) {
        place = evict(now, place);
        continue;
      }
      block_at(place).size = match.mapped()->size;
      block_at(place).may_be_larger = false;
      if (match.mapped()->state == FinalBlock::State::kWaiting &&
          !std::exchange(place->second.waits, true)) {
        add_change(now, place->second.block, Kind::kFreeAndWait);
      }
      ++place;
    }
    for (const auto& [address, block] : unmatched) {
      if (block->state != FinalBlock::State::kAllocated) continue;
      ++history_.mismatches;
      allocate(add_entry({.size = block->requested, .stack = block->stack}), address,
               block->requested, block->size);
    }
  }

  Place hold(std::uint64_t address, std::int64_t requested, std::int64_t size) {
    const Segment* const segment = segments_.around(address);
    history_.blocks.push_back(
        {address, size, segment != nullptr && segment->in_private_pool, false});
    return held_.emplace(address, Held{last_block(), requested, false}).first;
  }

  // The space after a preexisting block may have been freed only after that block was allocated.
  void settle_size(Place place, bool is_older) {
    DeviceHistory::Block& block = block_at(place);
    const Segment* const segment = segments_.around(block.address);
    block.size = place->second.requested;
    history_.lacks_segments |= segment == nullptr && snapshot_.device_type.empty();
    if (segment == nullptr || !snapshot_.device_type.empty()) return;
    std::uint64_t end = segment->address + segment->size;
    if (std::next(place) != held_.end()) end = std::min(end, std::next(place)->first);
    const auto room =
        static_cast<std::int64_t>(std::min<std::uint64_t>(end - block.address, segment->size));
    if (dump_.is_host) {
      block.size = std::max(room, block.size);
      return;
    }
    block.size = block_size(place->second.requested, room, *segment, snapshot_.settings);
    block.may_be_larger =
        is_older && block.size < room && may_be_unsplit(block.size, *segment, snapshot_.settings);
  }

  Place drop(std::uint32_t id, Place place) {
    const auto [block, requested, waits] = place->second;
    Change& last = history_.changes.back();
    if (last.kind == Kind::kFreeAndWait && last.block == block) {
      last.kind = Kind::kFree;
    } else {
      add_change(id, block, waits ? Kind::kEndWait : Kind::kFree);
    }
    return held_.erase(place);
  }

  // Frees a block that has no free event.
  Place evict(std::uint32_t id, Place place) {
    history_.mismatches += place->second.waits ? 0 : 1;
    return drop(id, place);
  }

  std::uint32_t add_entry(const Entry& entry) {
    snapshot_.entries.push_back(entry);
    return static_cast<std::uint32_t>(snapshot_.entries.size() - 1);
  }
  void add_change(std::uint32_t entry, std::uint32_t block, Kind kind) {
    history_.changes.push_back({entry, block, kind});
  }
  std::uint32_t last_block() const {
    return static_cast<std::uint32_t>(history_.blocks.size() - 1);
  }
  DeviceHistory::Block& block_at(Place place) { return history_.blocks[place->second.block]; }

  MemorySnapshot& snapshot_;
  const DeviceDump& dump_;
  DeviceHistory history_;
  Segments segments_;
  std::map<std::uint64_t, Held> held_;  // By address.
  // `skip_actions` can leave out either half of a free.
  bool has_requests_ = false;
  bool has_completions_ = false;
};

}  // namespace

DeviceHistory history_of(MemorySnapshot& snapshot, const DeviceDump& dump) {
  return Reconstruction(snapshot, dump).run();
}

}  // namespace opmem::imports
