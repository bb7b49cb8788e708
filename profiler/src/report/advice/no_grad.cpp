// `no_grad`: a graph that no backward runs is not built.
#include <fmt/format.h>

#include "report/advice/remedy.h"

namespace opmem::report::advice {
namespace {

struct GraphSite {
  Deaths deaths;
  bool is_needed = false;
  bool is_known_unused = false;
};

// Whether autograd, and no variable, is what keeps a block of the call or of the loss after it.
bool is_kept_by_graph(const Search& search, const History::ModuleCall& call, Index index) {
  const Program& program = search.program;
  const History::Life& life = program.life(index);
  if (life.attribute != 0 || life.block.tensor == 0 || life.block.has(replay::Block::kExposed) ||
      program.is_cache(index))
    return false;
  const Role role = life.block.role;
  if (role != Role::kActivation && role != Role::kOther) return false;
  const auto uses = program.uses_of(index);
  const Retention* const holder = search.retainers.of_origin(life.block.origin);
  const bool is_inside = life.born < call.end && !life.returned;
  if (holder != nullptr && holder->has_holder()) {
    return holder->reasons.contains("graph") && (is_inside || program.op(life.op).outer != 0) &&
           (!life.returned || !uses.empty());
  }
  // A loss's own intermediate, such as the log of the softmax, is never the user's.
  return is_inside ||
         (life.born > call.end && program.name_of(program.op(life.op).outer).ends_with("_loss"));
}

}  // namespace

void find_unused_graphs(Search& search) {
  const Program& program = search.program;
  if (!program.obscured_by().empty()) return;
  const std::vector<Index>& calls = program.model_calls();
  std::map<Id, GraphSite> sites;  // By stack.
  for (std::size_t place = 0; place < calls.size(); ++place) {
    const History::ModuleCall& call = program.call(calls[place]);
    if (program.recorded_in(call.begin, call.end).empty()) continue;
    GraphSite& site = sites[call.stack];
    site.is_needed |= program.is_trained(call);
    if (site.is_needed) continue;
    // What follows the call is part of its graph, until an op whose node is run.
    Tick end = call.end;
    const Tick next = place + 1 < calls.size() ? program.call(calls[place + 1]).begin : kNever;
    for (const Index op : program.recorded_in(call.end, next)) {
      if (program.op(op).backward != 0) break;
      end = program.outer(op).end;
    }
    bool was_freed = false;
    for (const Index life : program.born_in(call.begin, end)) {
      if (!is_kept_by_graph(search, call, life)) continue;
      const Tick tick = program.death_without_graph(life);
      site.deaths.add(program, life, tick);
      was_freed |= program.life(life).died > call.end && program.life(life).died != kNever;
    }
    // Where the program was cut short, backward may have been about to run.
    site.is_known_unused |=
        !call.training || (call.returned && (was_freed || !program.is_cut_short()));
  }

  std::map<std::string, Deaths> by_line;
  for (auto& [stack, site] : sites) {
    if (site.is_needed || !site.is_known_unused || stack == 0) continue;
    site.deaths.add_inherited(program);
    Deaths& deaths = by_line[line_of(program.state, 0, stack)];
    deaths.sooner.insert(deaths.sooner.end(), site.deaths.sooner.begin(), site.deaths.sooner.end());
    deaths.bytes += site.deaths.bytes;
  }
  // One line may also reach the model on a way that trains it.
  for (const auto& [stack, site] : sites) {
    if (site.is_needed) by_line.erase(line_of(program.state, 0, stack));
  }
  for (auto& [line, deaths] : by_line) {
    if (deaths.bytes < search.least()) continue;
    search.add("no_grad", Cost::kNothing,
               {line, fmt::format("run {} under torch.no_grad()", short_line(line)),
                "Autograd saves that call's tensors for a backward, and none in the profile uses "
                "them. Put it in `with torch.no_grad():`.",
                "nothing", std::move(deaths)});
  }
}

}  // namespace opmem::report::advice
