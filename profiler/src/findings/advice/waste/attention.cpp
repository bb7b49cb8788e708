// Attention that builds its whole matrix of scores, which a fused kernel never stores.
#include <opmem/detail/evidence_notes.h>

#include "findings/advice/evidence/dimensions.h"
#include "findings/advice/waste/suspects.h"

namespace opmem::report::advice {
namespace {

// The adapter's note on the call with most scores.
std::string reason_for_math(const State& state) {
  constexpr int kMostBits = 64;
  for (int bits = kMostBits; bits > 0; --bits) {
    const auto note = state.process.notes.find(adapter::kMathAttentionNote + std::to_string(bits));
    if (note != state.process.notes.end()) return note->second;
  }
  return "";
}

Waste::Obstacle obstacle_of(const Suspects& suspects, const OpCall& call,
                            const std::string& reason) {
  using enum Waste::Obstacle;
  const Operand* const query = call.input_at(0);
  const Operand* const key = call.input_at(1);
  const Operand* const value = call.input_at(2);
  if (reason.find("runtime disabled") != std::string::npos) return kOther;
  if (suspects.device.is_cpu() && call.number_at(4) > 0) return kDropout;
  if (reason.find("dtype") != std::string::npos) return kDtype;
  if (query == nullptr || key == nullptr || value == nullptr) return kOther;
  if (query->rank() != 4 || key->rank() != 4) return kRank;
  if (query->strides.back() != 1 || key->strides.back() != 1 || value->strides.back() != 1)
    return kStride;
  if (query->sizes[0] != key->sizes[0] || query->sizes[1] != key->sizes[1]) return kHeads;
  const bool is_odd = suspects.device.is_cpu()
                          ? query->sizes.back() != value->sizes.back()
                          : query->sizes.back() % 8 != 0 || value->sizes.back() % 8 != 0;
  return is_odd ? kHeadSize : kOther;
}

std::int64_t first_input_bytes(const Program& program, Index op) {
  const auto inputs = program.inputs_of(op);
  return inputs.empty() ? 0 : program.life(inputs.front().life).block.size;
}

void find_math_kernels(Suspects& suspects) {
  const Program& program = suspects.program;
  Savings savings;
  Lives scores;
  Index example = 0;
  bool has_graph = false;
  for (Index index = 1; index < program.history.ops.size(); ++index) {
    if (program.name_of(index) != "aten::_scaled_dot_product_attention_math") continue;
    const History::Op& op = program.op(index);
    const auto born = program.born_in(op.begin, op.end);
    Index largest = 0;
    for (const Index life : born)
      largest = suspects.size(life) > suspects.size(largest) ? life : largest;
    const OpCall call(program, op.outer);
    const std::int64_t query = call.inputs.empty()
                                   ? first_input_bytes(program, index)
                                   : call.inputs[0].elements() * std::int64_t{sizeof(float)};
    if (suspects.size(largest) < 2 * query) continue;
    const std::int64_t least = std::max(suspects.size(largest) / 8, query + 1);
    for (const Index life : born) {
      if (suspects.size(life) >= least || program.life(life).died < op.end) savings.shrink({life});
    }
    savings.shrink(suspects.gradients_in(op.begin, op.end, least));
    has_graph |= !program.recorded_in(op.begin, op.end).empty();
    if (scores.empty() || suspects.size(largest) > suspects.size(scores.front())) {
      scores = {largest};
      example = op.outer;
    }
  }
  if (scores.empty()) return;
  const OpCall call(program, example);
  Waste waste = suspects.describe(Form::kMathAttention, scores);
  waste.name = reason_for_math(suspects.whole);
  waste.obstacle = obstacle_of(suspects, call, waste.name);
  // The remedy may copy the inputs or the mask, unless it only reshapes them.
  Terms terms{.is_bound = has_graph || waste.obstacle != Waste::Obstacle::kRank ||
                          call.input_at(3) != nullptr || suspects.device.is_cpu()};
  if (call.number_at(4) > 0) terms.caveat = Caveat::Kind::kOtherDropout;
  if (waste.obstacle == Waste::Obstacle::kDtype) terms.caveat = Caveat::Kind::kOtherPrecision;
  terms.is_trade_off = waste.obstacle == Waste::Obstacle::kDropout;
  suspects.offer(std::move(waste), std::move(savings), terms);
}

// From the product of queries and keys to that of weights and values.
struct WrittenAttention {
  Index scores = 0;
  Index last = 0;  // The op.
  bool has_dropout = false;
  bool changes_scores = false;    // By more than a scale, a bias and a mask.
  bool is_other_formula = false;  // A softmax over the queries, or weights that are then changed.
  Index weights = 0;              // The softmax's result.
};

bool is_named_attention(const Suspects& suspects, Index life) {
  const replay::Dictionary& names = suspects.program.state.dictionary();
  std::string name = suspects.module(life) + ' ' +
                     names.texts[names.frames[names.stacks[suspects.stack(life)].frame].function];
  std::transform(name.begin(), name.end(), name.begin(), [](char c) { return c | ' '; });
  return name.find("attn") != std::string::npos || name.find("attention") != std::string::npos;
}

std::optional<WrittenAttention> attention_from(const Suspects& suspects, Index scores) {
  constexpr int kMostOps = 16;
  const Program& program = suspects.program;
  const Index failure = program.history.failure;
  WrittenAttention found{.scores = scores, .last = suspects.maker(scores)};
  bool has_softmax = false;
  Lives waiting = {scores};
  for (int ops = 0; !waiting.empty() && ops < kMostOps; ++ops) {
    const Index life = waiting.back();
    waiting.pop_back();
    for (const Index op : suspects.readers(life)) {
      const OpCall call(program, op);
      if (op == 0) return {};
      found.last = std::max(found.last, op);
      if (has_softmax && is_product(call.name)) return found;
      const bool is_whole =
          !call.results.empty() && call.results[0].elements() >= suspects.elements(scores);
      found.is_other_formula |= has_softmax && is_whole && !call.name.ends_with("dropout") &&
                                !is_reshape(call.name) &&
                                !is_listed("to type_as contiguous clone", call.name);
      if (call.name.ends_with("softmax") && call.name != "log_softmax") {
        has_softmax = true;
        const double dim = call.number_at(1, -1);
        found.is_other_formula |=
            dim != -1 && !call.inputs.empty() && dim != call.inputs[0].rank() - 1;
        if (!call.results.empty()) found.weights = call.results[0].argument->life;
      }
      found.has_dropout |= call.draws_random_numbers();
      found.changes_scores |= is_listed("tanh clamp cat", call.name);
      for (const Operand& result : call.results) {
        if (result.argument->life != life && result.elements() >= suspects.elements(scores))
          waiting.push_back(result.argument->life);
      }
    }
  }
  const bool ran_out = failure != 0 && suspects.maker(failure) == found.last;
  return ran_out && (has_softmax || is_named_attention(suspects, scores)) ? std::optional(found)
                                                                          : std::nullopt;
}

bool are_weights_read(const Suspects& suspects, const WrittenAttention& found) {
  return found.weights != 0 && (suspects.program.life(found.weights).attribute != 0 ||
                                suspects.readers(found.weights).size() > 1);
}

Form attention_form(const Suspects& suspects, Index scores) {
  if (suspects.is_from(scores, "nn/functional.py", "multi_head_attention_forward"))
    return Form::kAttentionWeights;
  if (suspects.is_from(scores, "diffusers/models/", "get_attention_scores"))
    return Form::kAttentionProcessor;
  return suspects.is_from(scores, "transformers/models/") ? Form::kEagerAttention
                                                          : Form::kWrittenAttention;
}

// Whether it is the product of two batches of matrices that are both much smaller.
bool looks_like_scores(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  const OpCall call(program, suspects.maker(life));
  if (!is_product(call.name) || call.inputs.size() < 2) return false;
  if (life != program.history.failure &&
      (call.results.empty() || call.results[0].argument->life != life))
    return false;
  const auto factors = std::span(call.inputs).last(2);
  return std::all_of(factors.begin(), factors.end(), [&](const Operand& each) {
    return !each.is_weight() &&
           suspects.size(life) >= 2 * each.elements() * each.argument->item_size;
  });
}

void find_written_attention(Suspects& suspects) {
  const Program& program = suspects.program;
  struct Site {
    Savings savings;
    Lives scores;
    Terms terms;
  };
  std::map<Form, Site> sites;
  for (const Index life : program.born_in(0, kNever)) {
    if (suspects.size(life) < suspects.share_of_peak(2000) || !looks_like_scores(suspects, life))
      continue;
    const std::optional<WrittenAttention> found = attention_from(suspects, life);
    // With dropout, the CPU has no fused kernel.
    if (!found || (found->has_dropout && suspects.device.is_cpu())) continue;
    const Form form = attention_form(suspects, life);
    const Tick begin = program.op(suspects.maker(life)).begin;
    const Tick end = program.op(found->last).end;
    Lives made = suspects.gradients_in(begin, end, suspects.size(life) / 4);
    for (const Index each : program.born_in(begin, end)) made.push_back(each);
    for (const History::Use& use : program.inputs_of(suspects.maker(life))) {
      if (suspects.op_name(use.life) == "empty")
        made.push_back(use.life);  // baddbmm's unread term.
    }
    std::erase_if(made, [&](Index each) {
      return each != program.history.failure && suspects.elements(each) < suspects.elements(life);
    });
    if (form == Form::kWrittenAttention && found->is_other_formula) {
      for (const Index each : made) suspects.excuse(each);
      continue;
    }
    Site& site = sites[form];
    site.savings.shrink(made);
    site.scores.push_back(life);
    if (found->has_dropout) site.terms.caveat = Caveat::Kind::kOtherDropout;
    if (found->changes_scores) site.terms.caveat = Caveat::Kind::kScoresAreChanged;
    if (form == Form::kWrittenAttention && are_weights_read(suspects, *found))
      site.terms.caveat = Caveat::Kind::kWeightsAreRead;
  }
  for (auto& [form, site] : sites) {
    // A fused kernel may need no mask either, and returns no average over the heads.
    site.savings.shrink(
        suspects.all([&, least = suspects.size(site.scores.front()) / 256](Index life) {
          return suspects.size(life) >= least &&
                 (suspects.is_from(life, "transformers/masking_utils.py") ||
                  (suspects.op_name(life) == "mean" &&
                   suspects.is_from(life, "nn/functional.py", "multi_head_attention_forward")));
        }));
    suspects.offer(suspects.describe(form, site.scores), std::move(site.savings), site.terms);
  }
}

// In inference, nn.MultiheadAttention and nn.TransformerEncoderLayer run as one op.
void find_fast_paths(Suspects& suspects) {
  const Lives scores = suspects.all([&](Index life) {
    if (!is_listed("_native_multi_head_attention _transformer_encoder_layer_fwd",
                   suspects.op_name(life)))
      return false;
    const std::vector<std::int64_t> shape = suspects.program.shape_of(life);
    return suspects.size(life) >= 4 * first_input_bytes(suspects.program, suspects.maker(life)) &&
           (shape.size() < 2 || shape.back() == shape[shape.size() - 2]);
  });
  if (!scores.empty())
    suspects.offer(suspects.describe(Form::kAttentionFastPath, scores), Savings(scores));
}

// A fused kernel stores no scores, but takes a mask as large, which PyTorch turns into floats.
void find_dense_masks(Suspects& suspects) {
  const Program& program = suspects.program;
  Lives masks;
  for (const Index op : program.outer_ops()) {
    if (program.name_of(op) != "aten::scaled_dot_product_attention") continue;
    const OpCall call(program, op);
    const Operand* const mask = call.input_at(3);
    if (mask == nullptr || mask->rank() < 2 || mask->sizes[mask->rank() - 2] == 1 ||
        suspects.is_model_state(mask->argument->life))
      continue;
    const auto is_mask = [&](Index life) {
      const std::vector<std::int64_t> shape = program.shape_of(life);
      return shape.size() >= 2 && shape.back() > call.inputs[0].sizes.back() &&
             shape.back() >= mask->sizes.back() &&
             shape[shape.size() - 2] == mask->sizes[mask->rank() - 2];
    };
    const Index own = mask->argument->life;
    const History::Op& maker = program.op(suspects.maker(own));
    if (own != 0) masks.push_back(own);
    for (const History::Op* each : {&program.op(op), &maker}) {
      if (each->node == 0) continue;
      const auto born = program.born_in(each->begin, each->end);
      std::copy_if(born.begin(), born.end(), std::back_inserter(masks), is_mask);
    }
  }
  std::erase_if(masks, [&](Index life) { return suspects.is_explained(life); });
  if (masks.empty()) return;
  suspects.offer(suspects.describe(Form::kDenseMask, masks), Savings(masks));
}

}  // namespace

void find_attention(Suspects& suspects) {
  find_math_kernels(suspects);
  if (suspects.program.history.arguments.empty()) return;
  find_written_attention(suspects);
  find_fast_paths(suspects);
  find_dense_masks(suspects);
}

}  // namespace opmem::report::advice
