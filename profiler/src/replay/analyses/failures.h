// The latest failed allocation at each of a few origins, with what was held just then.
#pragma once

#include <algorithm>
#include <utility>

#include "replay/analyses/batch_demands.h"

namespace opmem::replay::analyses {

/// Blocks that differ only in address and age, summed.
struct Holding {
  Block block;
  std::int64_t count = 0;

  void fields(auto& field) {
    field(1, block);
    field(2, count);
  }
};

struct Failure {
  std::int64_t requested = 0;
  std::int64_t repeats = 0;  // Earlier failures with the same origin.
  Moment moment;
  std::vector<Holding> held;
  std::optional<Scarcity> scarcity = {};
  DeviceDemands demands = {};

  void fields(auto& field) {
    field(1, requested);
    field(2, repeats);
    field(3, moment);
    field(4, held);
    field(5, scarcity);
    field(100, demands);
  }
};

struct Failures {
  static constexpr std::size_t kMost = 8;

  std::vector<Failure> kept;  // The latest last.
  BatchDemands demands;

  void on(const BlockBorn& event) { demands.on(event); }
  void on(const BlockDied& event) { demands.on(event); }
  void on(const SetupEnded& event) { demands.on(event); }

  [[gnu::noinline]] void on(const AllocationFailed& event) {
    Failure failure{event.requested, 0, event.moment, summarize(event.memory), event.scarcity};
    failure.demands = demands.devices[event.device];
    const auto same = std::find_if(kept.begin(), kept.end(), [&](const Failure& old) {
      return old.moment.origin == event.moment.origin;
    });
    if (same != kept.end()) {
      failure.repeats = same->repeats + 1;
      kept.erase(same);
    }
    if (kept.size() >= kMost) kept.erase(kept.begin());
    kept.push_back(std::move(failure));
  }

  void on(const StepEnded& event) {
    demands.on(event);
    if (!event.restarts) return;
    for (Failure& failure : kept) failure.moment.step = 0;
  }

  void fields(auto& field) {
    field(1, kept);
    field(100, demands);
  }

 private:
  static std::vector<Holding> summarize(const DeviceMemory& memory) {
    std::map<std::tuple<Id, Id, Id, Id, Role, bool>, Holding> groups;
    const auto add = [&](std::uint64_t /*address*/, const Block& block) {
      Holding& holding = groups[{block.origin, block.name, block.module, block.tensor, block.role,
                                 block.is_preexisting()}];
      const Block sum = std::exchange(holding.block, block);
      holding.block.size += sum.size;
      holding.block.requested += sum.requested;
      ++holding.count;
    };
    // Memory has just run out, so the blocks are copied only where they must be.
    if (memory.nested.empty()) {
      memory.for_each_block(add);
    } else {
      for (const auto& [address, block] : memory.live_blocks()) add(address, block);
    }
    std::vector<Holding> held;
    held.reserve(groups.size());
    for (const auto& [key, holding] : groups) held.push_back(holding);
    return held;
  }
};

}  // namespace opmem::replay::analyses
