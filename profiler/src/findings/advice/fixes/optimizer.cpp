// `optimizer`: options of PyTorch's optimizers, and the place of zero_grad.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "findings/advice/fix.h"

namespace opmem::report::advice {
namespace {

using Option = SetOptimizerOption::Option;

// What an optimizer's loop over single tensors holds at once, in tensors of a parameter's size.
struct UpdateLoop {
  std::string_view function;  // That of its `foreach` form.
  int own;                    // For the parameter that it is at,
  int previous;               // and still for the one before.
  std::size_t whole_sets;     // What `foreach` holds. A further set is weight decay, in both.
};

constexpr std::array<UpdateLoop, 5> kUpdateLoops = {{{"_multi_tensor_adam", 2, 1, 1},
                                                     {"_multi_tensor_nadam", 2, 1, 1},
                                                     {"_multi_tensor_rmsprop", 1, 1, 1},
                                                     {"_multi_tensor_adagrad", 1, 1, 2},
                                                     {"_multi_tensor_sgd", 0, 0, 0}}};

// The blocks that one function of torch.optim made and freed, as they were live together.
struct Update {
  std::string_view function;
  std::vector<Index> lives;
  std::vector<Index> makers;  // Outer ops.
  Tick end = 0;
};

std::vector<Update> updates_of(const Program& program) {
  std::vector<Update> updates;
  std::map<Id, std::string_view> functions;  // By stack.
  for (const Index index : program.born_in(0, kNever)) {
    const History::Life& life = program.life(index);
    if (life.block.role == Role::kOptimizerState || life.block.role == Role::kGradient ||
        life.pass != replay::Pass::kNone || program.is_backward(life.op))
      continue;
    const auto [known, is_new] = functions.try_emplace(program.origin(index).place.stack);
    if (is_new) {
      const replay::Frame* const frame = program.frame_in(known->first, "/torch/optim/");
      if (frame != nullptr) known->second = program.text(frame->function);
    }
    if (!known->second.starts_with("_multi_tensor_") && known->second != "_single_tensor_adam")
      continue;
    if (updates.empty() || updates.back().end < life.born)
      updates.push_back({known->second, {}, {}});
    Update& update = updates.back();
    update.lives.push_back(index);
    update.end = std::max(update.end, life.died);
    const Index maker = program.op(life.op).outer;
    const bool is_set = life.died > program.op(maker).end || life.died == kNever;
    if (is_set && (update.makers.empty() || update.makers.back() != maker))
      update.makers.push_back(maker);
  }
  return updates;
}

std::string optimizer_of(const Program& program, const Update& update) {
  Index scope = program.life(update.lives.front()).op;
  while (scope != 0 && !program.name_of(scope).starts_with("Optimizer.step#"))
    scope = program.op(scope).parent;
  const std::string& name = program.name_of(scope);
  const std::size_t start = name.find('#') + 1;
  return scope == 0 ? "" : name.substr(start, name.rfind('.') - start);
}

// The most that the loop would hold, for the tensors that the update's last set was made from.
std::int64_t looped_bytes(const Program& program, const Update& update, const UpdateLoop& loop) {
  const auto decays = static_cast<std::int64_t>(update.makers.size() > loop.whole_sets);
  std::int64_t most = 0;
  std::int64_t previous = 0;
  for (const History::Use& input : program.inputs_of(update.makers.back())) {
    const std::int64_t size = program.life(input.life).block.size;
    most = std::max(most, (loop.own + decays) * size + loop.previous * previous);
    previous = size;
  }
  return most;
}

void find_update_options(Search& search) {
  const Program& program = search.program;
  Deaths sets;
  Deaths fused;
  Spans looped;
  std::array<std::set<std::string>, 2> names;
  for (const Update& update : updates_of(program)) {
    const auto* const loop =
        std::find_if(kUpdateLoops.begin(), kUpdateLoops.end(),
                     [&](const UpdateLoop& each) { return each.function == update.function; });
    const bool is_looped = update.function == "_single_tensor_adam";
    if (!is_looped && (loop == kUpdateLoops.end() || update.makers.empty())) continue;
    for (const Index life : update.lives)
      (is_looped ? fused : sets).add(program, life, program.life(life).born);
    if (std::string name = optimizer_of(program, update); !name.empty())
      names[is_looped ? 1 : 0].insert(std::move(name));
    if (is_looped) continue;
    const Tick tick = program.op(update.makers.back()).begin;
    looped.push_back({looped_bytes(program, update, *loop), tick, tick + 1});
  }
  const auto listed = [&](std::size_t which) {
    return fmt::to_string(fmt::join(names[which], " and "));
  };
  if (sets.bytes >= search.least() && program.loop() == Loop::kTrainer && listed(0) == "AdamW") {
    fused = sets;
    names[1] = names[0];
  } else if (sets.bytes >= search.least()) {
    search.add(Cost::kSlowerUpdate, SetOptimizerOption{Option::kNoForeach, listed(0)},
               [sets, looped](Spans& spans) {
                 sets(spans);
                 spans.insert(spans.end(), looped.begin(), looped.end());
               });
  }
  if (fused.bytes >= search.least())
    search.add(Cost::kSlowerUpdate, SetOptimizerOption{Option::kFused, listed(1)}, fused);
}

// Such as DeepSpeed's work on its own buffers, which no option of torch's changes.
bool is_librarys_own(const Program& program, Index op) {
  const replay::Dictionary& names = program.state.dictionary();
  const Id stack = program.stack_of(program.op(op).outer);
  const replay::Frame& frame = names.frames[names.stacks[stack].frame];
  return frame.library && names.texts[frame.file].find("/torch/") == std::string::npos;
}

// Between being zeroed and the next backward's first addition, a gradient need not exist.
void find_zeroed_gradients(Search& search) {
  const Program& program = search.program;
  Spans gaps;
  bool is_any_unused = false;  // An update took a gradient that was still zero.
  for (Index index = 1; index < program.history.lives.size(); ++index) {
    if (program.life(index).block.role != Role::kGradient) continue;
    Span gap{-program.life(index).block.size, kNever, program.life(index).died};
    for (const History::Use& use : program.uses_of(index)) {
      const bool zeroes = program.name_of(program.op(use.op).outer).ends_with("zero_");
      if (zeroes && is_librarys_own(program, use.op)) break;
      if (zeroes) gap.born = std::min(gap.born, use.tick);
      is_any_unused |= gap.born != kNever && !zeroes && !program.is_backward(use.op) &&
                       (program.frame_in(program.stack_of(use.op), "/torch/optim/") != nullptr ||
                        program.loop() == Loop::kNative) &&
                       !program.name_of(program.op(use.op).outer).starts_with("aten::detach");
      if (gap.born == kNever || !program.accumulates(use.op)) continue;
      gaps.push_back({gap.size, std::exchange(gap.born, kNever), program.outer(use.op).end});
    }
    if (gap.born != kNever) gaps.push_back(gap);
  }
  if (gaps.empty()) return;
  Fix& fix =
      search.add(Cost::kNothing, SetOptimizerOption{Option::kSetToNone},
                 [gaps](Spans& spans) { spans.insert(spans.end(), gaps.begin(), gaps.end()); });
  fix.gradients = Fix::Gradients::kFreed;
  if (is_any_unused) fix.caveat = Caveat{Caveat::Kind::kUnusedParameters};
}

// A further zero_grad() before a forward is safe only if no gradient that is alive there is read
// again. Moving the present one is not: a GAN's other backward may write gradients in between.
void find_late_zeroing(Search& search) {
  const Program& program = search.program;
  std::vector<Index> forwards;
  for (const Index call : program.model_calls()) {
    if (program.is_trained(program.call(call))) forwards.push_back(call);
  }
  std::map<Id, Deaths> by_stack;
  std::set<Id> needing;  // Stacks whose forwards run between a gradient's birth and a use.
  for (Index index = 1; index < program.history.lives.size(); ++index) {
    const History::Life& life = program.life(index);
    if (life.block.role != Role::kGradient) continue;
    const auto uses = program.uses_of(index);
    const Tick last_use = uses.empty() ? life.born : uses.back().tick;
    std::set<Id> passed;
    for (auto each = std::ranges::partition_point(
             forwards, [&](Index call) { return program.call(call).begin < life.born; });
         each != forwards.end() && program.call(*each).begin < life.died; ++each) {
      const History::ModuleCall& call = program.call(*each);
      if (call.begin < last_use) {
        needing.insert(call.stack);
      } else if (life.died != kNever && passed.insert(call.stack).second) {
        by_stack[call.stack].add(program, index, call.begin);
      }
    }
  }
  std::erase_if(by_stack, [&](const auto& each) { return needing.contains(each.first); });
  const auto lowest = std::ranges::min_element(by_stack, {}, [&](const auto& each) {
    return search.peak_with({SetOptimizerOption{}, each.second});
  });
  if (lowest == by_stack.end() || lowest->second.bytes < search.least()) return;
  const SetOptimizerOption change{
      .option = Option::kZeroGradBeforeForward,
      .line = lowest->first == 0 ? "" : line_of(program.state, 0, lowest->first)};
  search.add(Cost::kNothing, change, std::move(lowest->second)).gradients = Fix::Gradients::kFreed;
}

}  // namespace

void find_optimizer_options(Search& search) {
  find_update_options(search);
  find_zeroed_gradients(search);
  find_late_zeroing(search);
}

}  // namespace opmem::report::advice
