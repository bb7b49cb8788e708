// `collect`: what only a cycle of references keeps dies at the end of its turn of the loop.

#include "findings/advice/leftovers.h"

namespace opmem::report::advice {
namespace {

// One cycle that got a block from the same code in turn after turn was in use all that time, and
// the trace does not show when it stopped being so.
bool was_filled_over_turns(const Search& search, const std::string& path,
                           const std::vector<Leftover>& blocks) {
  if (!search.retainers.is_one_cycle(path)) return false;
  std::set<Id> origins;
  return std::any_of(blocks.begin(), blocks.end(), [&](const Leftover& block) {
    const History::Life& life = search.program.life(block.life);
    return search.retainers.of_block(life.address, life.block) != nullptr &&
           !origins.insert(life.block.origin).second;
  });
}

}  // namespace

void find_garbage(Search& search) {
  const Program& program = search.program;
  const auto by_path = leftovers(search, RetainerFacts::Reason::kGarbage);
  // One collection frees all of them, so they are one fix, named after the largest.
  Deaths deaths;
  std::pair<std::int64_t, std::string> largest;
  Index example = 0;
  for (const auto& [path, blocks] : by_path) {
    const std::int64_t before = deaths.bytes;
    if (was_filled_over_turns(search, path, blocks)) continue;
    for (const Leftover& block : blocks) {
      const Index index = block.life;
      const History::Life& life = program.life(index);
      const auto uses = program.uses_of(index);
      Tick end = life.inherited ? life.born : program.outer(life.op).end;
      if (!uses.empty()) end = std::max(uses.back().tick, program.outer(uses.back().op).end);
      if (!life.inherited)
        end = std::max(end,
                       search.statements.end_of_turn(program.origin(index).place.stack, life.born));
      // After the last call of a model there is no turn, as when a trainer moves it to the CPU.
      const std::vector<Index>& calls = program.model_calls();
      if (const Id stack = program.origin(index).place.stack;
          !calls.empty() && program.call(calls.back()).end < life.born) {
        const Id statement = search.statements.shared(stack, stack).first;
        end = std::max(end, search.statements.end_of(statement, life.born));
      }
      deaths.add(program, index, end);
    }
    if (deaths.bytes - before <= largest.first) continue;
    largest = {deaths.bytes - before, path};
    example = blocks.front().life;
  }
  if (deaths.bytes < search.least()) return;
  const CollectGarbage change{largest.second, program.line_of_life(example)};
  search.add(Cost::kSlowerUpdate, change, std::move(deaths)).stops_leak = true;
}

}  // namespace opmem::report::advice
