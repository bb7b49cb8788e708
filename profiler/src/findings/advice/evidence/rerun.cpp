#include "findings/advice/evidence/rerun.h"

#include <set>

#include "findings/advice/evidence/dimensions.h"

namespace opmem::report::advice {

namespace {

// `own`: the storages that the module's call has made so far.
std::optional<Caveat::Kind> how_op_changes_state(const Program& program, const OpCall& op,
                                                 const std::set<Index>& own) {
  if (is_listed("batch_norm instance_norm", op.name) && op.number_at(5) != 0 &&
      op.input_at(3) != nullptr)
    return Caveat::Kind::kUpdatesStatistics;
  for (const Operand& written : op.written()) {
    // Batch norm counts its calls before it runs, and is reported above.
    if (!own.contains(written.storage()) && !program.life(written.argument->life).batch &&
        program.frame_in(program.stack_of(op.op), "/torch/nn/modules/batchnorm.py") == nullptr)
      return Caveat::Kind::kWritesState;
  }
  const bool takes_state =
      std::any_of(op.inputs.begin(), op.inputs.end(), [&](const Operand& input) {
        return input.argument->role == Role::kBuffer ||
               program.life(input.argument->life).attribute != 0;
      });
  return takes_state && !op.results.empty() && !op.is_view() && !is_known_op(op.name)
             ? std::optional(Caveat::Kind::kMayWriteState)
             : std::nullopt;
}

}  // namespace

std::optional<Caveat> Reruns::why_state_differs(const History::ModuleCall& call, bool compares) {
  if (program_.call(call.root).host_random) return Caveat{Caveat::Kind::kHostRandomNumbers};
  const replay::Dictionary& names = program_.state.dictionary();
  std::set<Index> own;
  std::vector<double> numbers;  // That the user's own code gives its ops.
  for (const Index index : program_.outer_ops_in(call.begin, call.end)) {
    const OpCall op(program_, index);
    if (const auto how = how_op_changes_state(program_, op, own))
      return caveat_at(program_, index, *how);
    if (!op.is_view() || op.name == "lift_fresh") {
      for (const Operand& result : op.results) own.insert(result.storage());
    }
    const Id frame = names.stacks[program_.stack_of(index)].frame;
    if (names.frames[frame].library) continue;
    if (op.name == "lift_fresh" && !op.inputs.empty())
      numbers.push_back(op.inputs.front().argument->number);
    if (!is_elementwise(op.name) || is_listed("repeat tile", op.name)) continue;
    numbers.push_back(frame);
    for (const double number : op.numbers()) numbers.push_back(std::isnan(number) ? 0 : number);
  }
  // An attribute or a buffer that is replaced by a value computed from the old one.
  for (const History::Use& use : program_.uses_in(call.begin, call.end)) {
    const History::Life& old = program_.life(use.life);
    const bool is_held = old.attribute != 0 || old.block.role == Role::kBuffer;
    if (is_held && old.born < call.begin && old.died < call.end && !program_.is_cache(use.life))
      return caveat_at(program_, program_.op(use.op).outer, Caveat::Kind::kReplacesState);
  }
  if (!compares || !call.returned) return {};
  const auto [known, is_new] =
      numbers_.try_emplace({models_.of(call), call.path, call.stack}, numbers);
  if (known->second == numbers) return {};
  return Caveat{Caveat::Kind::kNumbersVary, program_.text(call.path)};
}

std::optional<Caveat> Reruns::why_recomputation_differs(const History::ModuleCall& call) {
  if (program_.history.arguments.empty()) return Caveat{Caveat::Kind::kNoArguments};
  for (const Index index : program_.outer_ops_in(call.begin, call.end)) {
    const OpCall op(program_, index);
    if (op.has_generator) return caveat_at(program_, index, Caveat::Kind::kOwnGenerator);
    if (op.name.empty()) return caveat_at(program_, index, Caveat::Kind::kUnknownWhenRerun);
  }
  return why_state_differs(call, true);
}

}  // namespace opmem::report::advice
