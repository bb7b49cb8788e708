// Autograd's graphs that live longer than one forward and its backward.

#include "findings/advice/waste/suspects.h"

namespace opmem::report::advice {
namespace {

bool may_be_saved(Role role) { return role == Role::kActivation || role == Role::kInput; }

// Autograd's own threads have no stack, but backward() first makes a gradient of ones.
std::string line_of_backward(const Suspects& suspects, Index backward) {
  const Program& program = suspects.program;
  const auto ops = program.outer_ops_in(0, program.op(backward).begin);
  const auto caller =
      std::find_if(ops.rbegin(), ops.rend(), [&](Index op) { return !program.is_backward(op); });
  const bool has_stack = program.stack_of(backward) != 0 || caller == ops.rend();
  return suspects.line_of_op(has_stack ? backward : *caller);
}

// Each run of backward ops.
std::vector<std::pair<Tick, Tick>> backward_runs(const Program& program) {
  std::vector<std::pair<Tick, Tick>> runs;
  bool is_open = false;
  for (const Index op : program.outer_ops()) {
    const bool is_backward = program.is_backward(op);
    if (is_backward && !is_open) runs.emplace_back(program.op(op).begin, 0);
    if (is_backward) runs.back().second = program.op(op).end;
    is_open = is_backward;
  }
  return runs;
}

// Where the backward that first runs the call's graph begins. kNever if memory ran out before it.
Tick backward_of_call(const Program& program, const std::vector<std::pair<Tick, Tick>>& runs,
                      const History::ModuleCall& call) {
  for (const Index op : program.recorded_in(call.begin, call.end)) {
    if (program.op(op).backward == 0) continue;
    const Tick tick = program.op(program.op(op).backward).begin;
    const auto run = std::partition_point(runs.begin(), runs.end(),
                                          [&](const auto& each) { return each.second < tick; });
    return run == runs.end() ? kNever : run->first;
  }
  return kNever;
}

bool takes_earlier_graph(const Suspects& suspects, const History::ModuleCall& call, Tick since) {
  const Program& program = suspects.program;
  const auto uses = program.uses_in(call.begin, call.end);
  return std::any_of(uses.begin(), uses.end(), [&](const History::Use& use) {
    const History::Life& life = program.life(use.life);
    const History::Op& maker = program.op(suspects.maker(use.life));
    return since < life.born && life.born < call.begin && suspects.maker(use.life) != 0 &&
           !program.is_cast_weight(use.life) &&
           !program.recorded_in(maker.begin, maker.end).empty();
  });
}

// The most calls that read one weight. A loop over different layers has one turn for each.
std::size_t turns_of_one_weight(const Suspects& suspects, const std::vector<Index>& calls) {
  const Program& program = suspects.program;
  std::map<Index, std::set<Index>> callers;
  std::size_t most = 0;
  for (const Index index : calls) {
    const History::ModuleCall& call = program.call(index);
    for (const History::Use& use : program.uses_in(call.begin, call.end)) {
      if (suspects.role(use.life) != Role::kParameter) continue;
      callers[use.life].insert(index);
      most = std::max(most, callers[use.life].size());
    }
  }
  return most;
}

// Many calls from one place, and then one backward.
void find_summed_graphs(Suspects& suspects, const std::vector<std::pair<Tick, Tick>>& runs) {
  constexpr std::size_t kFewestCalls = 3;
  const Program& program = suspects.program;
  std::map<std::pair<Id, Id>, std::map<Tick, std::vector<Index>>> sites;  // By stack and model.
  for (const Index index : program.model_calls()) {
    const History::ModuleCall& call = program.call(index);
    if (program.is_trained(call) ||
        (program.is_in_training(call) && program.code.may_feed_backward(call.stack)))
      sites[{call.stack, call.path}][backward_of_call(program, runs, call)].push_back(index);
  }
  std::set<Id> offered;  // One line may call several layers, and is changed once.
  for (const auto& [site, by_backward] : sites) {
    if (offered.contains(site.first)) continue;
    Savings savings;
    Lives saved;
    std::size_t most = 0;
    bool is_chained = false;
    for (const auto& [backward, calls] : by_backward) {
      if (calls.size() < kFewestCalls) continue;
      const bool takes_earlier =
          takes_earlier_graph(suspects, program.call(calls[2]), program.call(calls[1]).begin);
      if (takes_earlier && turns_of_one_weight(suspects, calls) < kFewestCalls) continue;
      most = std::max(most, calls.size());
      is_chained |= takes_earlier;
      for (const Index life :
           program.born_in(program.call(calls[0]).begin, program.call(calls.back()).begin)) {
        if (!may_be_saved(suspects.role(life)) || program.is_cast_weight(life)) continue;
        savings.deaths.add(program, life, program.life(life).born);
        saved.push_back(life);
      }
    }
    if (saved.empty()) continue;
    Waste waste = suspects.describe(is_chained ? Form::kUnrolledLoop : Form::kSummedLosses, saved);
    waste.line = line_of(program.state, 0, site.first);
    waste.library_line.clear();
    waste.count = static_cast<std::int64_t>(most);
    Terms terms{.is_trade_off = is_chained};
    if (!is_chained) terms.caveat = Caveat::Kind::kLossMayJoinTurns;
    if (suspects.offer(std::move(waste), std::move(savings), terms)) offered.insert(site.first);
  }
}

// A backward frees what the graph saved, unless it is told to retain the graph.
void find_retained_graphs(Suspects& suspects, const std::vector<std::pair<Tick, Tick>>& runs) {
  const Program& program = suspects.program;
  // Otherwise it is the program's variables that hold whatever a backward did not free.
  if (suspects.whole.process.note(adapter::kKeptGraphNote).empty()) return;
  std::map<Index, std::vector<std::size_t>> read_by;  // The runs that read each saved block.
  std::vector<bool> frees(runs.size());
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const auto [begin, end] = runs[run];
    frees[run] = end == kNever;
    for (const History::Use& use : program.uses_in(begin, end)) {
      const History::Life& life = program.life(use.life);
      if (life.born > begin || !may_be_saved(life.block.role) || program.is_backward(life.op))
        continue;
      if (life.died <= end) frees[run] = true;
      std::vector<std::size_t>& readers = read_by[use.life];
      if (readers.empty() || readers.back() != run) readers.push_back(run);
    }
  }
  for (const Form form : {Form::kCarriedGraph, Form::kRetainedGraph}) {
    Savings savings;
    Lives saved;
    Index backward = 0;
    for (const auto& [life, readers] : read_by) {
      const Statements& statements = suspects.search.statements;
      const bool is_carried = statements.round_at(runs[readers.back()].first) >
                              statements.round_at(runs[readers.front()].first);
      if (is_carried != (form == Form::kCarriedGraph) || frees[readers.back()]) continue;
      const Tick end = runs[is_carried ? readers.front() : readers.back()].second;
      Tick last_read = 0;
      for (const History::Use& use : program.uses_of(life)) {
        if (use.tick > end) break;
        last_read = use.tick;
        backward = program.op(use.op).outer;
      }
      savings.deaths.add(program, life, last_read);
      saved.push_back(life);
    }
    // The program's own variables may be what holds the inputs.
    if (std::none_of(saved.begin(), saved.end(),
                     [&](Index life) { return suspects.role(life) == Role::kActivation; }))
      continue;
    if (form == Form::kRetainedGraph) {
      std::erase_if(savings.deaths.sooner,
                    [&](const auto& each) { return suspects.role(each.first) == Role::kInput; });
    }
    Waste waste = suspects.describe(form, saved);
    waste.other_line = line_of_backward(suspects, backward);
    Terms terms;
    if (form == Form::kCarriedGraph) terms.caveat = Caveat::Kind::kTruncatesGradient;
    if (suspects.offer(std::move(waste), std::move(savings), terms)) return;
  }
}

// A tensor that outlives its step keeps its graph, as a running total or statistic does.
void find_held_graphs(Suspects& suspects) {
  using enum RetainerFacts::Why;
  const Program& program = suspects.program;
  const Search& search = suspects.search;
  const std::size_t round = search.statements.round_at(search.peak.tick);
  std::map<std::string, Lives> by_holder;
  for (const Index life : suspects.at_peak([&](Index each) {
         const History::Life& block = program.life(each);
         const auto uses = program.uses_of(each);
         const bool is_old = block.inherited ? !block.block.is_preexisting()
                                             : search.statements.round_at(block.born) + 2 < round;
         return is_old && !suspects.is_explained(each) && !suspects.is_model_state(each) &&
                (uses.empty() || uses.back().tick < search.peak.tick);
       })) {
    const RetainerFacts* const holder = search.retainers.of_origin(program.life(life).block.origin);
    if (holder != nullptr && holder->has_holder() &&
        (holder->why == kGraph || holder->why == kBackwardNeverRan))
      by_holder[holder->path.substr(0, holder->path.rfind(".grad_fn"))].push_back(life);
  }
  // Until a step has ended, they may all wait for one backward.
  if (program.history.steps.size() < 2) return;
  for (const auto& [path, held] : by_holder) {
    if (program.life(*std::min_element(held.begin(), held.end())).born >
        program.history.steps[program.history.steps.size() - 2])
      continue;
    Waste waste = suspects.describe(Form::kHeldGraphs, held);
    waste.name = path;
    suspects.offer(std::move(waste), Savings(suspects.alike(held)));
  }
}

// A part of an expression has no name, so only a graph can keep it.
bool is_saved_subexpression(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  const std::vector<Index> readers = suspects.readers(life);
  if (readers.size() != 1 || readers[0] == 0) return false;
  const History::Op& reader = program.op(readers[0]);
  const std::span<const Index> ops = program.outer_ops_in(program.life(life).born, reader.begin);
  const std::string line = program.line_of_life(life);
  return ops.size() <= 4 && !program.recorded_in(reader.begin, reader.end).empty() &&
         program.stack_of(readers[0]) != 0 && reader.end < suspects.search.peak.tick &&
         std::ranges::all_of(ops, [&](Index op) { return suspects.line_of_op(op) == line; });
}

// As when weights are edited or merged with autograd on. `no_grad` covers the calls of models.
void find_graphs_outside_models(Suspects& suspects) {
  const Program& program = suspects.program;
  if (program.is_cut_short() || program.history.failure != 0) return;
  std::map<std::string, Lives> by_line;
  for (const Index life : suspects.at_peak([&](Index each) {
         const History::Op& maker = program.op(suspects.maker(each));
         return program.origin(each).place.module == 0 && !suspects.is_explained(each) &&
                suspects.maker(each) != 0 && !program.recorded_in(maker.begin, maker.end).empty();
       })) {
    const RetainerFacts* const holder =
        suspects.search.retainers.of_origin(program.life(life).block.origin);
    const bool is_known = holder != nullptr && holder->has_holder();
    if (is_known ? holder->why == RetainerFacts::Why::kBackwardNeverRan
                 : is_saved_subexpression(suspects, life))
      by_line[program.line_of_life(life)].push_back(life);
  }
  for (const auto& [line, saved] : by_line) {
    if (saved.size() < 8) continue;  // The statement of the peak may still be using a few.
    suspects.offer(suspects.describe(Form::kGraphOutsideModels, saved),
                   Savings(suspects.alike(saved)));
  }
}

// What a backward with create_graph=True saves for a further one. A checkpoint also records ops.
Lives saved_by_backward(const Suspects& suspects, Index first, Tick end) {
  const Program& program = suspects.program;
  const auto& ops = program.history.ops;
  std::set<Index> recording;  // Outer ops.
  for (Index op = first; op < ops.size() && ops[op].begin < end; ++op) {
    if (!ops[op].recorded) continue;
    if (ops[op].backward != 0 ||
        suspects.has_frame(program.stack_of(op), "torch/utils/checkpoint.py"))
      return {};
    recording.insert(ops[op].outer);
  }
  Lives saved;
  for (const Index life : program.born_in(ops[first].begin, end)) {
    if (program.life(life).died > end && recording.contains(suspects.maker(life)) &&
        !suspects.is_model_state(life))
      saved.push_back(life);
  }
  return saved;
}

void find_graphs_of_backward(Suspects& suspects, const std::vector<std::pair<Tick, Tick>>& runs) {
  const Program& program = suspects.program;
  if (program.is_cut_short() || program.history.failure != 0) return;
  std::map<std::string, Lives> by_line;
  for (const auto& [begin, end] : runs) {
    const std::span<const Index> ops = program.outer_ops_in(begin, end);
    const Lives saved = ops.empty() ? Lives() : saved_by_backward(suspects, ops.front(), end);
    if (saved.empty()) continue;
    Lives& all = by_line[line_of_backward(suspects, ops.front())];
    all.insert(all.end(), saved.begin(), saved.end());
  }
  for (const auto& [line, saved] : by_line) {
    Waste waste = suspects.describe(Form::kGraphOfBackward, saved);
    waste.line = line;
    waste.library_line.clear();
    suspects.offer(std::move(waste), Savings(saved));
  }
}

}  // namespace

void find_graph_cycles(Suspects& suspects) {
  std::map<const RetainerFacts*, Lives> by_holder;
  for (const Index life : suspects.at_peak([](Index) { return true; })) {
    const History::Life& block = suspects.program.life(life);
    const RetainerFacts* const holder =
        suspects.search.retainers.of_block(block.address, block.block);
    if (holder != nullptr && holder->why == RetainerFacts::Why::kCycleThroughGraph)
      by_holder[holder].push_back(life);
  }
  for (const auto& [holder, held] : by_holder) {
    // The blocks of a single turn may all be in use at the peak.
    std::map<Id, int> counts;
    if (std::none_of(held.begin(), held.end(),
                     [&](Index life) { return ++counts[suspects.stack(life)] > 2; }))
      continue;
    Waste waste = suspects.describe(Form::kGraphCycles, held);
    waste.name = holder->example.empty() ? holder->path : holder->example;
    suspects.offer(std::move(waste), Savings(suspects.alike(held)));
  }
}

void find_kept_graphs(Suspects& suspects) {
  const std::vector<std::pair<Tick, Tick>> runs = backward_runs(suspects.program);
  find_graphs_of_backward(suspects, runs);
  find_summed_graphs(suspects, runs);
  find_retained_graphs(suspects, runs);
  find_held_graphs(suspects);
  if (runs.empty()) find_graphs_outside_models(suspects);
}

}  // namespace opmem::report::advice
