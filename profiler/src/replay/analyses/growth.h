// Each origin's live bytes at evenly spaced steps. The spacing doubles as the run goes on, so the
// marks cover all of it in bounded space.
#pragma once

#include <algorithm>
#include <utility>

#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

struct Growth {
  static constexpr std::size_t kMaxMarks = 64;

  struct Held {
    Id origin = 0;
    std::int64_t bytes = 0;
    std::int64_t blocks = 0;  // Not above 0 if the count is unknown, as in an older checkpoint.

    void fields(auto& field) {
      field(1, origin, kOrigins);
      field(2, bytes);
      field(100, blocks);
    }
  };

  struct Mark {
    std::int64_t step = 0;
    std::vector<Held> held;  // Origins that hold anything.

    void fields(auto& field) {
      field(1, step);
      field(2, held);
    }
  };

  ById<std::int64_t> live;  // By origin.
  ById<std::int64_t> blocks;
  // The fewest blocks at any time since the last mark, and between that and the one before.
  ById<std::int64_t> fewest;
  ById<std::int64_t> fewest_before;
  std::int64_t spacing = 1;
  std::vector<Mark> marks;

  void on(const BlockBorn& event) { add(event.block, 1); }
  void on(const BlockFound& event) { add(event.block, 1); }
  void on(const BlockDied& event) {
    add(event.block, -1);
    std::int64_t& low = fewest[event.block.origin];
    low = std::min(low, blocks[event.block.origin]);
  }
  void on(const BytesTaken& event) {
    live[event.block.origin] -= event.block.size;
    blocks[event.block.origin] -= event.was_all_of_it ? 1 : 0;
  }
  void on(const NestedChanged& event) {
    if (event.block.has(Block::kMapping)) return;  // It has its mapping's origin.
    add(event.block, event.born ? 1 : -1);
  }

  [[gnu::noinline]] void on(const StepEnded& event) {
    if (event.restarts) {
      marks.clear();
      spacing = 1;
    }
    if (event.number % spacing != 0) return;
    fewest_before = std::exchange(fewest, blocks);
    Mark& mark = marks.emplace_back();
    mark.step = event.number;
    for (Id origin = 0; origin < live.size(); ++origin) {
      if (live[origin] != 0) mark.held.push_back({origin, live[origin], blocks[origin]});
    }
    if (marks.size() >= kMaxMarks) {
      spacing *= 2;
      std::erase_if(marks, [&](const Mark& old) { return old.step % spacing != 0; });
    }
  }

  bool is_valid() const { return spacing > 0 && spacing >> 60 == 0; }
  void fields(auto& field) {
    field(1, live, kOrigins);
    field(2, spacing);
    field(3, marks);
    field(100, blocks, kOrigins);
    field(101, fewest, kOrigins);
    field(102, fewest_before, kOrigins);
  }

 private:
  void add(const Block& block, std::int64_t sign) {
    live[block.origin] += sign * block.size;
    blocks[block.origin] += sign;
  }
};

}  // namespace opmem::replay::analyses
