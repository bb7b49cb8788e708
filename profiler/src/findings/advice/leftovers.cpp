#include "findings/advice/leftovers.h"

namespace opmem::report::advice {

std::map<std::string, std::vector<Leftover>> leftovers(const Search& search,
                                                       RetainerFacts::Reason reason) {
  const Program& program = search.program;
  std::map<std::string, std::vector<Leftover>> found;
  std::map<Id, Index> following;  // By origin.
  for (auto index = static_cast<Index>(program.history.lives.size()); index-- > 1;) {
    const History::Life& life = program.life(index);
    if (life.block.is_preexisting()) continue;
    const RetainerFacts* holder = search.retainers.of_block(life.address, life.block);
    if (holder == nullptr || !holder->has(reason))
      holder = search.retainers.of_origin(life.block.origin);
    if (holder == nullptr || !holder->has(reason)) continue;
    if (life.died <= program.outer(life.op).end && life.op != 0) continue;  // The op's scratch.
    found[holder->path].push_back({index, std::exchange(following[life.block.origin], index)});
  }
  return found;
}

}  // namespace opmem::report::advice
