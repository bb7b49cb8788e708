// `collect`: what only a cycle of references keeps dies at the end of its turn of the loop.
#include <fmt/format.h>

#include "findings/advice/leftovers.h"
#include "strings/strings.h"

namespace opmem::report::advice {

void find_garbage(Search& search) {
  const Program& program = search.program;
  const auto by_path = leftovers(search, "garbage");
  // One collection frees all of them, so they are one fix, named after the largest.
  Deaths deaths;
  std::pair<std::int64_t, std::string> largest;
  Index example = 0;
  for (const auto& [path, blocks] : by_path) {
    const std::int64_t before = deaths.bytes;
    for (const Leftover& block : blocks) {
      const Index index = block.life;
      const History::Life& life = program.life(index);
      const auto uses = program.uses_of(index);
      Tick end = life.inherited ? life.born : program.outer(life.op).end;
      if (!uses.empty()) end = std::max(uses.back().tick, program.outer(uses.back().op).end);
      if (!life.inherited)
        end = std::max(end,
                       search.statements.end_of_turn(program.origin(index).place.stack, life.born));
      deaths.add(program, index, end);
    }
    if (deaths.bytes - before <= largest.first) continue;
    largest = {deaths.bytes - before, path};
    example = blocks.front().life;
  }
  if (deaths.bytes < search.least()) return;
  search.add(
      "collect", Cost::kSlowerUpdate,
      {largest.second, fmt::format("free the {}", printable(largest.second)),
       fmt::format("Only a cycle of references keeps these blocks, from {}: break it, or call "
                   "gc.collect() once each turn of the loop has let go of them.",
                   short_line(program.line_of_life(example))),
       "little", std::move(deaths)});
  search.remedies.back().mends_leak = true;
}

}  // namespace opmem::report::advice
