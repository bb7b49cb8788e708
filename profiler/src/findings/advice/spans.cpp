#include "findings/advice/spans.h"

#include <set>

namespace opmem::report::advice {

Spans spans_of(const History& history) {
  Spans spans;
  spans.reserve(history.lives.size() + history.background.size());
  for (const History::Life& life : history.lives)
    spans.push_back({life.block.size, life.born, life.died, static_cast<Index>(spans.size())});
  for (const auto& [tick, change] : history.background) spans.push_back({change, tick, kNever});
  return spans;
}

Highest highest_of(const Spans& spans) {
  struct Change {
    Tick tick;
    std::int64_t bytes;
  };
  std::vector<Change> changes;
  changes.reserve(2 * spans.size());
  for (const Span& span : spans) {
    if (span.died <= span.born) continue;
    changes.push_back({span.born, span.size});
    if (span.died < kNever) changes.push_back({span.died, -span.size});
  }
  std::stable_sort(changes.begin(), changes.end(),
                   [](const Change& a, const Change& b) { return a.tick < b.tick; });
  Highest highest;
  std::int64_t sum = 0;
  for (std::size_t i = 0; i < changes.size(); ++i) {
    sum += changes[i].bytes;
    const bool is_last_of_tick = i + 1 == changes.size() || changes[i + 1].tick != changes[i].tick;
    if (is_last_of_tick && sum > highest.bytes) highest = {sum, changes[i].tick};
  }
  return highest;
}

void Deaths::add(const Program& program, Index life, Tick tick) {
  if (tick >= std::min(program.life(life).died, program.history.end)) return;
  sooner.emplace_back(life, tick);
  bytes += program.life(life).block.size;
}

void Deaths::add_inherited(const Program& program) {
  std::set<Id> origins;
  for (const auto& [life, tick] : sooner) origins.insert(program.life(life).block.origin);
  for (Index index = 1; index < program.history.lives.size(); ++index) {
    const History::Life& life = program.life(index);
    if (life.inherited && origins.contains(life.block.origin) && program.uses_of(index).empty())
      add(program, index, life.born);
  }
}

void Deaths::operator()(Spans& spans) const {
  for (const auto& [life, tick] : sooner) spans[life].died = std::min(spans[life].died, tick);
}

}  // namespace opmem::report::advice
