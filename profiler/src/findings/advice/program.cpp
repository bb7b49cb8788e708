#include "findings/advice/program.h"

#include <numeric>

namespace opmem::report::advice {
namespace {

Loop loop_in(const replay::Dictionary& names) {
  for (Id id = 1; id < names.frames.size(); ++id) {
    const std::string& file = names.texts[names.frames[id].file];
    if (file.ends_with("/transformers/trainer.py")) return Loop::kTrainer;
    if (file.ends_with("/loops/optimization/automatic.py")) return Loop::kLightning;
  }
  return Loop::kOwn;
}

bool has_scope(const State& state, std::string_view first, std::string_view second) {
  const auto& nodes = state.tree().nodes;
  return std::any_of(nodes.begin(), nodes.end(), [&](const replay::Node& node) {
    const std::string& name = state.dictionary().texts[node.name];
    return name.starts_with(first) || name.starts_with(second);
  });
}

// Whether each stack is in FSDP's own code, and not in a module that FSDP has called.
std::vector<bool> sharding_stacks(const replay::Dictionary& names) {
  std::vector<bool> found(std::max<Id>(names.stacks.size(), 1));
  for (Id id = 1; id < names.stacks.size(); ++id) {
    const replay::Frame& frame = names.frames[names.stacks[id].frame];
    const std::string& file = names.texts[frame.file];
    found[id] = file.find("distributed/fsdp/") != std::string::npos ||
                (frame.library && !file.ends_with("nn/modules/module.py") &&
                 found[names.stacks[id].caller]);
  }
  return found;
}

// FSDP gathers weights inside a module's call, where blocks count as activations.
History with_gathered_weights(const State& state, History history) {
  if (!has_scope(state, "FSDP::", "FullyShardedDataParallel")) return history;
  const std::vector<bool> sharding = sharding_stacks(state.dictionary());
  for (History::Life& life : history.lives) {
    if (life.leaf && sharding[state.process.origins[life.block.origin].place.stack])
      life.block.role = Role::kParameter;
  }
  for (History::Argument& argument : history.arguments) {
    if (history.lives[argument.life].block.role == Role::kParameter)
      argument.role = Role::kParameter;
  }
  return history;
}

template <class T, class TickOf>
std::span<const T> between(const std::vector<T>& sorted, Tick begin, Tick end, TickOf tick_of) {
  const auto first = std::partition_point(sorted.begin(), sorted.end(),
                                          [&](const T& each) { return tick_of(each) < begin; });
  return {first, std::partition_point(first, sorted.end(),
                                      [&](const T& each) { return tick_of(each) <= end; })};
}

}  // namespace

Program::UseLists::UseLists(const std::vector<History::Use>& all, std::size_t keys,
                            Index History::Use::*key)
    : starts(keys + 2), uses(all.size()) {
  for (const History::Use& use : all) ++starts[use.*key + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (const History::Use& use : all) uses[starts[use.*key + 1]++] = use;
}

Program::Program(const State& of_pass, History written)
    : state(of_pass),
      history(with_gathered_weights(of_pass, std::move(written))),
      code(state.dictionary(), history.statements),
      framework(framework_of(state)),
      by_life_(history.uses, history.lives.size(), &History::Use::life),
      by_op_(history.uses, history.ops.size(), &History::Use::op),
      loop_(framework.has_python ? loop_in(state.dictionary()) : Loop::kNative),
      is_compiled_(has_scope(state, "Torch-Compiled Region", "CompiledFunction")),
      is_sharded_(has_scope(state, "FSDP::", "FullyShardedDataParallel")),
      sharding_(sharding_stacks(state.dictionary())) {
  for (Index index = 1; index < history.lives.size(); ++index) {
    if (!life(index).inherited && !is_sharding(index)) births_.push_back(index);
  }
  for (Index index = 1; index < history.ops.size(); ++index) {
    if (op(index).outer == index && !sharding_[stack_of(index)]) outer_ops_.push_back(index);
    if (op(index).recorded && !is_backward(index) && !sharding_[stack_of(index)])
      recorded_.push_back(index);
  }
  for (Index index = 1; index < history.calls.size(); ++index) {
    if (call(index).root == index && !call(index).in_backward) model_calls_.push_back(index);
  }
}

std::span<const History::Use> Program::uses_in(Tick begin, Tick end) const {
  return between(history.uses, begin, end, [](const History::Use& use) { return use.tick; });
}

std::span<const Index> Program::born_in(Tick begin, Tick end) const {
  return between(births_, begin, end, [&](Index index) { return life(index).born; });
}

std::span<const Index> Program::recorded_in(Tick begin, Tick end) const {
  return between(recorded_, begin, end, [&](Index index) { return op(index).begin; });
}

std::span<const Index> Program::outer_ops_in(Tick begin, Tick end) const {
  return between(outer_ops_, begin, end, [&](Index index) { return op(index).begin; });
}

const std::string& Program::name_of(Index index) const {
  return text(state.tree().nodes[op(index).node].name);
}

bool Program::is_backward(Index index) const {
  return state.tree().nodes[op(index).node].phase == replay::Phase::kBackward;
}

bool Program::accumulates(Index index) const {
  return name_of(op(index).outer).ends_with("::AccumulateGrad");
}

bool Program::is_trained(const History::ModuleCall& of) const {
  const std::span<const Index> made = recorded_in(of.begin, of.end);
  return std::any_of(made.begin(), made.end(), [&](Index each) { return op(each).backward != 0; });
}

// Autocast records the casts of the weights that it caches, even with gradients off.
bool Program::builds_graph(const History::ModuleCall& of) const {
  const std::span<const Index> made = recorded_in(of.begin, of.end);
  return std::any_of(made.begin(), made.end(), [&](Index each) {
    return name_of(each) != "aten::to" && name_of(each) != "aten::_to_copy";
  });
}

bool Program::is_in_training(const History::ModuleCall& of) const {
  const bool is_in_last_step = history.steps.empty() || history.steps.back() < of.begin;
  return is_trained(of) || (history.failure != 0 && is_in_last_step &&
                            (of.training || code.may_feed_backward(of.stack)) && builds_graph(of));
}

Index Program::maker_of(Index index) const {
  Index maker = life(index).op;
  while (maker != 0 && !op(maker).has_inputs) maker = op(maker).parent;
  return maker;
}

std::vector<std::int64_t> Program::shape_of(Index index) const {
  return state.dictionary().numbers(state.dictionary().tensors[life(index).block.tensor].shape);
}

std::string Program::line_of_life(Index index) const { return line_of(state, origin(index)); }

Id Program::code_of(Index index) const {
  const Id stack = origin(index).place.stack;
  return stack != 0 ? stack : ~life(index).block.origin;
}

std::string Program::call_text(Index index) const {
  if (index == 0) return "outside any scope";
  return op(index).parent == 0 ? name_of(index)
                               : name_of(index) + " in " + name_of(op(index).parent);
}

bool Program::is_cast_weight(Index index) const {
  const Index maker = maker_of(index);
  if (name_of(maker) != "aten::_to_copy" || inputs_of(maker).empty()) return false;
  const History::Life& source = life(inputs_of(maker).front().life);
  return source.leaf || source.block.role == Role::kParameter;
}

bool Program::is_cache(Index index) const {
  const replay::Place place = origin(index).place;
  const auto [known, is_new] = caching_stacks_.try_emplace(place.stack);
  if (is_new) known->second = frame_in(place.stack, "/transformers/cache_utils.py") != nullptr;
  if (known->second) return true;
  // One that is written by hand extends itself.
  const Index maker = op(life(index).op).outer;
  const std::span<const History::Use> inputs = inputs_of(maker);
  return place.module != 0 && name_of(maker).ends_with("cat") && !inputs.empty() &&
         origin(inputs.front().life).place == place &&
         life(inputs.front().life).born < call(op(maker).module).begin;
}

Tick Program::end_of_callers(Index index, Index user) const {
  Tick end = outer(user).end;
  for (Index each = op(user).module; each != 0 && call(each).begin > life(index).born;
       each = call(each).parent) {
    end = call(each).end;
  }
  return end;
}

Tick Program::death_without_graph(Index index) const {
  const History::Life& block = life(index);
  if (is_cast_weight(index)) return call(call(op(block.op).module).root).end;
  Index last = block.op;
  for (const History::Use& use : uses_of(index)) {
    if (!is_backward(use.op) && op(use.op).outer != 0) last = use.op;
  }
  return end_of_callers(index, last);
}

bool Program::is_in_function(Id stack, std::string_view name) const {
  const replay::Dictionary& names = state.dictionary();
  for (; stack != 0; stack = names.stacks[stack].caller) {
    if (text(names.frames[names.stacks[stack].frame].function) == name) return true;
  }
  return false;
}

const replay::Frame* Program::frame_in(Id stack, std::string_view part) const {
  const replay::Dictionary& names = state.dictionary();
  for (; stack != 0; stack = names.stacks[stack].caller) {
    const replay::Frame& frame = names.frames[names.stacks[stack].frame];
    if (names.texts[frame.file].find(part) != std::string::npos) return &frame;
  }
  return nullptr;
}

}  // namespace opmem::report::advice
