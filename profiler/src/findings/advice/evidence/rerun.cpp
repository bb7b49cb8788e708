#include "findings/advice/evidence/rerun.h"

#include <fmt/format.h>

#include <set>

#include "findings/advice/evidence/dimensions.h"
#include "strings/strings.h"

namespace opmem::report::advice {

namespace {

// `own`: the storages that the module's call has made so far.
const char* how_op_changes_state(const Program& program, const OpCall& op,
                                 const std::set<Index>& own) {
  if (is_listed("batch_norm instance_norm", op.name) && op.number_at(5) != 0 &&
      op.input_at(3) != nullptr)
    return "would update its running statistics twice a step";
  for (const Operand& written : op.written()) {
    // Batch norm counts its calls before it runs, and has better words above.
    if (!own.contains(written.storage()) && !program.life(written.argument->life).batch &&
        program.frame_in(program.stack_of(op.op), "/torch/nn/modules/batchnorm.py") == nullptr)
      return "would write again into a tensor that outlasts the call";
  }
  const bool takes_state =
      std::any_of(op.inputs.begin(), op.inputs.end(), [&](const Operand& input) {
        return input.argument->role == Role::kBuffer ||
               program.life(input.argument->life).attribute != 0;
      });
  return takes_state && !op.results.empty() && !op.is_view() && !is_known_op(op.name)
             ? "may change the module's state"
             : nullptr;
}

}  // namespace

std::string Reruns::why_state_differs(const History::ModuleCall& call, bool compares) {
  if (program_.call(call.root).host_random)
    return "the model draws from Python's or NumPy's random numbers";
  const replay::Dictionary& names = program_.state.dictionary();
  std::set<Index> own;
  std::vector<double> numbers;  // That the user's own code gives its ops.
  for (const Index index : program_.outer_ops_in(call.begin, call.end)) {
    const OpCall op(program_, index);
    if (const char* const how = how_op_changes_state(program_, op, own))
      return fmt::format("{} {}", op_and_line(program_, index), how);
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
      return fmt::format("{} reads a tensor that the module then replaces",
                         op_and_line(program_, program_.op(use.op).outer));
  }
  if (!compares || !call.returned) return "";
  const auto [known, is_new] = numbers_.try_emplace({call.path, call.stack}, numbers);
  if (known->second == numbers) return "";
  return fmt::format("{} computes with other numbers from call to call",
                     printable(program_.text(call.path)));
}

std::string Reruns::why_recomputation_differs(const History::ModuleCall& call) {
  if (program_.history.arguments.empty()) return kNoArguments;
  for (const Index index : program_.outer_ops_in(call.begin, call.end)) {
    const OpCall op(program_, index);
    if (op.has_generator)
      return op_and_line(program_, index) +
             " draws from its own generator, which a checkpoint does not restore";
    if (op.name.empty())
      return op_and_line(program_, index) + " is not known to do the same when it runs again";
  }
  return why_state_differs(call, true);
}

}  // namespace opmem::report::advice
