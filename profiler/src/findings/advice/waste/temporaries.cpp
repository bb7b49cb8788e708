// Large only on the inside: temporaries far above what an op or a function takes and gives.

#include "findings/advice/waste/suspects.h"

namespace opmem::report::advice {
namespace {

// What the op takes and gives, of which the largest counts.
std::int64_t largest_operand(const Suspects& suspects, Index op) {
  const Program& program = suspects.program;
  const History::Op& call = program.op(op);
  std::int64_t largest = 0;
  for (const History::Use& use : program.uses_in(call.begin, call.end)) {
    if (program.life(use.life).born < call.begin)
      largest = std::max(largest, suspects.size(use.life));
  }
  for (const Operand& result : OpCall(program, op).results)
    largest = std::max(largest, suspects.size(result.argument->life));
  return largest;
}

// A checkpoint reruns its forward inside the first autograd node that needs a saved tensor.
bool reruns_forward(const Program& program, Index op) {
  const auto& ops = program.history.ops;
  for (Index inner = op + 1; inner < ops.size() && ops[inner].begin < ops[op].end; ++inner) {
    if (ops[inner].outer == op && ops[inner].recorded) return program.is_backward(op);
  }
  return false;
}

void find_large_ops(Suspects& suspects) {
  const Program& program = suspects.program;
  const auto births = program.born_in(0, suspects.search.peak.tick);
  const Index op = births.empty() ? 0 : suspects.maker(births.back());
  const std::string& name = program.name_of(op);
  const bool convolves =
      name.find("conv") != std::string::npos || name.find("Conv") != std::string::npos;
  if (op == 0 || (!name.starts_with("aten::") && !program.is_backward(op))) return;
  if (reruns_forward(program, op)) return;
  const std::int64_t operand = largest_operand(suspects, op);
  const Lives inside = suspects.at_peak([&](Index life) {
    const bool is_workspace = program.shape_of(life).size() < 2;
    const bool is_request = life == program.history.failure && !is_product(suspects.op_name(life));
    // In forward, autograd may save what the op made on its way.
    const bool is_inner = program.life(life).died <= program.op(op).end ||
                          (!program.is_backward(op) && program.op(op).end != kNever);
    return suspects.maker(life) == op && !suspects.is_explained(life) && operand > 0 &&
           suspects.size(life) >= 3 * operand &&
           (is_request ? suspects.op_name(life) == "cosine_similarity"
                       : (is_inner || program.op(op).end == kNever) &&
                             life != program.history.failure && (convolves || !is_workspace));
  });
  // A kernel's own scratch space does not follow its inputs.
  if (suspects.bytes(inside) < 8 * kLeastWaste) return;
  Form form = Form::kInsideOp;
  if (name == "aten::cosine_similarity") form = Form::kCosinePairs;
  if (name == "aten::matmul") form = Form::kExpandedOperand;
  if (convolves && suspects.device.is_cuda()) form = Form::kWorkspace;
  Savings savings(suspects.alike(inside));
  // Backward has as large ones, under the same stack.
  savings.shrink(suspects.all([&](Index life) {
    return (convolves ? suspects.role(life) == Role::kTemporary &&
                            suspects.op_name(life).find("onv") != std::string_view::npos
                      : suspects.stack(life) == suspects.stack(inside.front())) &&
           suspects.size(life) >= 3 * operand;
  }));
  suspects.offer(suspects.describe(form, inside), std::move(savings), {.is_trade_off = convolves});
}

// A constructor's weights have no role if the model is moved before its first call.
bool is_work_of(const Suspects& suspects, Index life, std::string_view file) {
  return !suspects.is_model_state(life) && suspects.is_from(life, file) &&
         !suspects.is_from(life, file, "__init__");
}

// Under vmap an op's arguments are wrappers, so this goes by the stacks alone.
void find_inside_of(Suspects& suspects, Form form, std::string_view file, std::int64_t divisor,
                    Terms terms) {
  const auto is_inside = [&](Index life) { return is_work_of(suspects, life, file); };
  const Lives held =
      suspects.at_peak([&](Index life) { return !suspects.is_explained(life) && is_inside(life); });
  if (!held.empty() && suspects.bytes(held) >= suspects.share_of_peak(divisor))
    suspects.offer(suspects.describe(form, held), Savings(suspects.all(is_inside)), terms);
}

}  // namespace

void find_temporaries(Suspects& suspects) {
  const Lives chunked = suspects.at_peak(
      [&](Index life) { return suspects.is_from(life, "_functorch/vmap.py", "_chunked_vmap"); });
  find_inside_of(suspects, Form::kWholeJacobian, "torch/autograd/functional.py", 2,
                 {.caveat = Caveat::Kind::kMayNeedWhole});
  if (chunked.empty()) find_inside_of(suspects, Form::kVmap, "_functorch/vmap.py", 2, {});
  if (!suspects.program.history.arguments.empty()) {
    find_bulges(suspects);
    find_large_ops(suspects);
  }
  const Lives decoded = suspects.at_peak([&](Index life) {
    return suspects.program.life(life).pass != replay::Pass::kForward &&
           !suspects.program.is_backward(suspects.program.life(life).op) &&
           is_work_of(suspects, life, "diffusers/models/autoencoders/") &&
           !suspects.is_from(life, "diffusers/models/autoencoders/", "tiled_decode");
  });
  if (!decoded.empty()) {
    find_inside_of(suspects, Form::kImageDecoder, "diffusers/models/autoencoders/", 10,
                   {.caveat = Caveat::Kind::kTilesAreBlended});
  }
}

}  // namespace opmem::report::advice
