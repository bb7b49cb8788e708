// `no_grad`: a graph that no backward runs is not built.

#include <set>

#include "findings/advice/fix.h"

namespace opmem::report::advice {
namespace {

struct GraphSite {
  Deaths deaths;
  bool is_needed = false;
  bool is_needed_in_eval_mode = false;
  bool is_known_unused = false;
  bool has_returned = false;
  std::string line;        // Empty if it is not known.
  Tick turn_end = 0;       // Of the latest call, with its loss.
  std::set<Index> inputs;  // That were made for it. A variable may hold them until the next call.
};

// Whether autograd, and no variable, is what keeps a block of the call or of the loss after it.
bool is_kept_by_graph(const Search& search, const History::ModuleCall& call, Index index) {
  const Program& program = search.program;
  const History::Life& life = program.life(index);
  if (life.attribute != 0 || (life.block.tensor == 0 && !program.is_compiled()) ||
      life.block.has(replay::Block::kExposed) || program.is_cache(index))
    return false;
  const Role role = life.block.role;
  if (role != Role::kActivation && role != Role::kOther) return false;
  const auto uses = program.uses_of(index);
  const RetainerFacts* const holder = search.retainers.of_origin(life.block.origin);
  const bool is_inside = life.born < call.end && !life.returned;
  if (holder != nullptr && holder->has_holder()) {
    return holder->has(RetainerFacts::Reason::kGraph) &&
           (is_inside || program.op(life.op).outer != 0) && (!life.returned || !uses.empty());
  }
  // A loss's own intermediate, such as the log of the softmax, is never the user's.
  return is_inside ||
         (life.born > call.end && program.name_of(program.op(life.op).outer).ends_with("_loss"));
}

// An input that the graph saved, and that nothing else holds.
bool is_input_of_graph(const Search& search, Index index) {
  const History::Life& life = search.program.life(index);
  if (life.block.role != Role::kInput || life.inherited || life.attribute != 0) return false;
  if (search.retainers.of_block(life.address, life.block) != nullptr)
    return search.retainers.is_held_by_graphs_alone(life.address, life.block);
  const RetainerFacts* const holder = search.retainers.of_origin(life.block.origin);
  return holder != nullptr && holder->has(RetainerFacts::Reason::kGraph);
}

// In C++ only blocks have stacks, so a call is known by its first block.
std::pair<Id, std::string> site_of_call(const Program& program, const History::ModuleCall& call) {
  if (call.stack != 0) return {call.stack, line_of(program.state, 0, call.stack)};
  const std::span<const Index> made = program.born_in(call.begin, call.end);
  if (program.loop() != Loop::kNative || made.empty()) return {};
  return {program.code_of(made.front()), program.text(call.path)};
}

// Each with its model, which was in training mode. One function may serve both modes.
std::set<std::pair<std::string, Id>> lines_that_train(const Program& program) {
  std::set<std::pair<std::string, Id>> lines;
  for (const Index index : program.model_calls()) {
    const History::ModuleCall& call = program.call(index);
    if (program.loop() != Loop::kNative && call.training && program.is_trained(call))
      lines.emplace(site_of_call(program, call).second, call.path);
  }
  return lines;
}

// Those that are running as an op adds to a graph that a backward uses.
std::set<std::string> lines_with_gradients(const Program& program) {
  const replay::Dictionary& names = program.state.dictionary();
  std::set<Id> seen;
  std::set<std::string> lines;
  for (const Index op : program.recorded_in(0, kNever)) {
    Id stack = program.op(op).backward == 0 ? 0 : program.stack_of(op);
    for (; stack != 0 && seen.insert(stack).second; stack = names.stacks[stack].caller)
      lines.insert(line_of(program.state, 0, stack));
  }
  return lines;
}

}  // namespace

void find_unused_graphs(Search& search) {
  const Program& program = search.program;
  const std::vector<Index>& calls = program.model_calls();
  const std::set<std::pair<std::string, Id>> training_lines = lines_that_train(program);
  // By stack, and whether these are the evaluations of a line that also trains.
  std::map<std::pair<Id, bool>, GraphSite> sites;
  std::set<Id> trained;  // The models that were, so far, in training mode.
  for (std::size_t place = 0; place < calls.size(); ++place) {
    const History::ModuleCall& call = program.call(calls[place]);
    if (!program.builds_graph(call)) continue;
    const auto [code, line] = site_of_call(program, call);
    const bool is_shared = !call.training && training_lines.contains({line, call.path});
    GraphSite& site = sites[{code, is_shared}];
    site.line = line;
    if (call.training && program.is_trained(call)) trained.insert(call.path);
    site.is_needed |=
        program.is_trained(call) || (!is_shared && program.code.may_feed_backward(call.stack));
    site.is_needed_in_eval_mode |= !call.training && program.is_trained(call);
    if (site.is_needed) continue;
    // What follows the call is part of its graph, until an op whose node is run.
    Tick end = call.end;
    const Tick next = place + 1 < calls.size() ? program.call(calls[place + 1]).begin : kNever;
    for (const Index op : program.recorded_in(call.end, next)) {
      if (program.op(op).backward != 0) break;
      end = program.outer(op).end;
    }
    for (const Index input : std::exchange(site.inputs, {})) {
      if (program.uses_of(input).back().tick < call.begin)
        site.deaths.add(program, input, call.begin);
    }
    for (const History::Use& use : program.uses_in(call.begin, end)) {
      if (program.life(use.life).born > site.turn_end && is_input_of_graph(search, use.life))
        site.inputs.insert(use.life);
    }
    site.turn_end = end;
    bool was_freed = false;
    for (const Index life : program.born_in(call.begin, end)) {
      if (!is_kept_by_graph(search, call, life)) continue;
      // With no graph, the compiler plans anew.
      const Tick tick =
          program.is_compiled() ? program.life(life).born : program.death_without_graph(life);
      site.deaths.add(program, life, tick);
      was_freed |= program.life(life).died > call.end && program.life(life).died != kNever;
    }
    // Where the program was cut short, backward may have been about to run. Eval mode alone does
    // not rule that out: a frozen model passes gradients to its input.
    const bool evaluates = !call.training && (site.has_returned || trained.contains(call.path));
    site.is_known_unused |= evaluates || (call.returned && (was_freed || !program.is_cut_short()));
    site.has_returned |= call.returned;
  }

  std::map<std::pair<std::string, bool>, Deaths> by_line;
  std::set<std::string> lacking_code;
  for (auto& [key, site] : sites) {
    const auto [stack, is_shared] = key;
    if (site.is_needed || !site.is_known_unused || site.line.empty()) continue;
    site.deaths.add_inherited(program);
    if (program.loop() == Loop::kNative ||
        !program.code.is_known(search.statements.shared(stack, stack).first))
      lacking_code.insert(site.line);
    Deaths& deaths = by_line[{site.line, is_shared}];
    deaths.sooner.insert(deaths.sooner.end(), site.deaths.sooner.begin(), site.deaths.sooner.end());
    deaths.bytes += site.deaths.bytes;
  }
  // One line may also reach a model on a way that trains it.
  for (const auto& [key, site] : sites) {
    if (!site.is_needed || program.loop() == Loop::kNative) continue;
    by_line.erase({site.line, false});
    if (site.is_needed_in_eval_mode) by_line.erase({site.line, true});
  }
  // Or compute a loss that is trained, as in `mse_loss(out, teacher(x).detach())`.
  if (!by_line.empty()) {
    for (const std::string& line : lines_with_gradients(program)) by_line.erase({line, false});
  }
  for (auto& [key, deaths] : by_line) {
    const auto& [line, is_shared] = key;
    if (deaths.bytes < search.least()) continue;
    Fix& fix = search.add(Cost::kNothing, DisableGrad{line, is_shared}, std::move(deaths));
    fix.is_bound = program.is_compiled();
    if (lacking_code.contains(line)) fix.caveat = Caveat{Caveat::Kind::kLaterBackwardUnknown};
  }
}

}  // namespace opmem::report::advice
