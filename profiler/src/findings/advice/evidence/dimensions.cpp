#include "findings/advice/evidence/dimensions.h"

#include <numeric>

namespace opmem::report::advice {
namespace {

using Labels = Dimensions::Labels;
using Reduction = Dimensions::Reduction;
constexpr int kMixed = Dimensions::kMixed;
constexpr int kFirstInner = 1000;  // Of the labels that no result has.

struct Given {
  const OpCall& call;
  int position;  // Of the argument that the rule reads, such as `dim`.
  const IsArange& is_arange;

  const Operand& first() const { return call.inputs.front(); }
  int result_rank() const { return call.results.front().rank(); }
};

// Lined up at the last dimension, as in broadcasting.
Labels last_of(int rank, int all) {
  Labels labels(rank);
  for (int dim = 0; dim < rank; ++dim) labels[dim] = std::max(all - rank + dim, kMixed);
  return labels;
}

Dimensions broadcast(const OpCall& call) {
  int rank = call.results.front().rank();
  for (const Operand& input : call.inputs) rank = std::max(rank, input.rank());
  Dimensions dims;
  for (const Operand& input : call.inputs) dims.inputs.push_back(last_of(input.rank(), rank));
  for (const Operand& result : call.results) dims.results.push_back(last_of(result.rank(), rank));
  return dims;
}

Dimensions all_mixed(const OpCall& call) {
  Dimensions dims;
  for (const Operand& input : call.inputs) dims.inputs.emplace_back(input.rank(), kMixed);
  for (const Operand& result : call.results) dims.results.emplace_back(result.rank(), kMixed);
  return dims;
}

void label_first(Labels& labels, int count) {
  std::iota(labels.begin(),
            labels.begin() + std::clamp<int>(count, 0, static_cast<int>(labels.size())), 0);
}

void set_label(Labels& labels, std::int64_t dim, int label) {
  if (dim < 0) dim += std::ssize(labels);
  if (dim >= 0 && dim < std::ssize(labels)) labels[dim] = label;
}

// The inputs up to `last_position` keep their first `count` dimensions. The others are weights.
Dimensions keeping(const OpCall& call, int count, int last_position = 0) {
  Dimensions dims = all_mixed(call);
  for (std::size_t each = 0; each < call.inputs.size(); ++each) {
    if (call.inputs[each].position() <= last_position) label_first(dims.inputs[each], count);
  }
  for (Labels& labels : dims.results) label_first(labels, count);
  return dims;
}

Dimensions mixing(const OpCall& call, const std::vector<std::int64_t>& mixed) {
  Dimensions dims = broadcast(call);
  for (std::vector<Labels>* const side : {&dims.inputs, &dims.results}) {
    for (Labels& labels : *side) {
      for (const std::int64_t dim : mixed) set_label(labels, dim, kMixed);
    }
  }
  return dims;
}

Dimensions reducing(const OpCall& call, const std::vector<std::int64_t>& reduced) {
  Dimensions dims = broadcast(call);
  int rank = 0;
  for (const Operand& input : call.inputs) rank = std::max(rank, input.rank());
  const bool is_all = reduced.empty() || call.results.front().rank() == 0;
  Labels kept = is_all ? Labels(rank, kMixed) : last_of(rank, rank);
  for (const std::int64_t dim : reduced) set_label(kept, dim, kMixed);
  if (call.results.front().rank() != rank) std::erase(kept, kMixed);
  dims.results.assign(call.results.size(), kept);
  return dims;
}

Dimensions elementwise(const Given& given) { return broadcast(given.call); }

// The second tensor of `x.to(y)` gives only a type.
Dimensions conversion(const Given& given) {
  Dimensions dims{std::vector<Labels>(given.call.inputs.size()),
                  {last_of(given.result_rank(), given.result_rank())}};
  dims.inputs.front() = dims.results.front();
  return dims;
}

Dimensions per_sample(const Given& given) { return keeping(given.call, 1, given.position); }

Dimensions convolution(const Given& given) {
  const Operand* const weight = given.call.input_at(1);
  return keeping(given.call, weight != nullptr && weight->rank() == given.first().rank() ? 1 : 0);
}

// In training, it takes statistics over the batch, or averages them into its buffers.
Dimensions batch_statistics(const Given& given) {
  const OpCall& call = given.call;
  const bool is_alone =
      call.number_at(5) == 0 || (call.name == "instance_norm" && call.input_at(3) == nullptr);
  return keeping(call, is_alone ? 1 : 0);
}

Dimensions linear(const Given& given) { return keeping(given.call, given.first().rank() - 1); }

Dimensions layer_norm(const Given& given) {
  return keeping(given.call,
                 given.first().rank() - static_cast<int>(given.call.integers_at(1).size()));
}

Dimensions one_hot(const Given& given) { return keeping(given.call, given.first().rank()); }

Dimensions embedding(const Given& given) {
  const bool scales_by_frequency = given.call.number_at(3) != 0;
  Dimensions dims = keeping(given.call, scales_by_frequency ? 0 : given.result_rank() - 1, 1);
  dims.inputs.front().assign(given.first().rank(), kMixed);
  return dims;
}

Dimensions along(const Given& given) {
  const std::vector<std::int64_t> dims = given.call.integers_at(given.position);
  return dims.empty() ? all_mixed(given.call) : mixing(given.call, dims);
}

// One overload has `stable` before `dim`.
Dimensions sorting(const Given& given) {
  return mixing(given.call, given.call.integers_at(given.call.numbers().size() > 2 ? 2 : 1));
}

Dimensions on_matrices(const Given& given) { return mixing(given.call, {-2, -1}); }

Dimensions padding(const Given& given) {
  const std::vector<std::int64_t> widths = given.call.integers_at(1);
  std::vector<std::int64_t> padded;
  for (std::int64_t side = 0; side < std::ssize(widths); ++side) {
    if (widths[side] != 0) padded.push_back(-1 - side / 2);
  }
  return mixing(given.call, padded);
}

Dimensions reduction(const Given& given) {
  const OpCall& call = given.call;
  if (is_listed("max min", call.name) && call.inputs.size() == 2) return broadcast(call);
  Dimensions dims = reducing(call, call.integers_at(given.position));
  if (call.name == "sum") dims.reduction = Reduction::kSum;
  if (call.name == "mean") dims.reduction = Reduction::kMean;
  return dims;
}

Dimensions distance(const Given& given) { return reducing(given.call, {-1}); }

Dimensions stacking(const Given& given) {
  const int rank = given.result_rank();
  const std::vector<std::int64_t> dim = given.call.integers_at(1);
  Labels result = last_of(rank, rank);
  set_label(result, dim.empty() ? 0 : dim.front(), kMixed);
  Labels input = result;
  std::erase(input, kMixed);
  return {std::vector(given.call.inputs.size(), input), {result}};
}

// Of the last two inputs. One before them is added.
Dimensions matrix_product(const Given& given) {
  const OpCall& call = given.call;
  if (call.inputs.size() < 2) return all_mixed(call);
  const int rank = given.result_rank();
  const int left_rank = call.inputs[call.inputs.size() - 2].rank();
  const int right_rank = call.inputs.back().rank();
  Dimensions dims = broadcast(call);
  dims.results = {last_of(rank, rank)};
  Labels& left = dims.inputs[call.inputs.size() - 2];
  Labels& right = dims.inputs.back();
  const int whole = rank + (left_rank == 1 || right_rank == 1 ? 1 : 0);
  left = last_of(left_rank, whole);
  right = last_of(right_rank, whole);
  if (left_rank == 1) set_label(right, -1, rank - 1);
  set_label(left, -1, kFirstInner);
  set_label(right, right_rank == 1 ? -1 : -2, kFirstInner);
  if (call.name == "cdist") {
    set_label(right, -2, rank - 1);
    set_label(right, -1, kFirstInner);
  }
  return dims;
}

// A letter is its own label, and the dimensions of an ellipsis count down from below the letters.
Labels labels_of_term(std::string_view term, int rank) {
  const auto letters = static_cast<int>(term.size() - std::count(term.begin(), term.end(), '.'));
  Labels labels;
  int unnamed = rank - letters;
  for (const char letter : term) {
    if (letter != '.') labels.push_back(letter);
    for (; letter == '.' && unnamed > 0; --unnamed) labels.push_back('A' - unnamed);
  }
  return labels;
}

Dimensions einsum(const Given& given) {
  std::string equation;
  for (const std::int64_t letter : given.call.integers_at(0)) {
    if (letter != ' ') equation += static_cast<char>(letter);
  }
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos) return all_mixed(given.call);
  Dimensions dims{
      {}, {labels_of_term(std::string_view(equation).substr(arrow + 2), given.result_rank())}};
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  for (const Operand& input : given.call.inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    dims.inputs.push_back(labels_of_term(term, input.rank()));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
  }
  return dims;
}

Dimensions index_select(const Given& given) {
  const std::vector<std::int64_t> dim = given.call.integers_at(1);
  if (dim.empty() || given.call.inputs.size() != 2) return all_mixed(given.call);
  Dimensions dims = broadcast(given.call);
  set_label(dims.inputs[0], dim.front(), kMixed);
  set_label(dims.inputs[1], 0,
            static_cast<int>(dim.front() < 0 ? dim.front() + given.result_rank() : dim.front()));
  return dims;
}

// `x[:, i, j]`, with the index tensors side by side. `x[arange(n), j]` keeps its first dimension.
Dimensions indexing(const Given& given) {
  const OpCall& call = given.call;
  const int indexed = static_cast<int>(call.inputs.size()) - 1;
  int start = 0;  // The first dimension that has an index.
  int broadcast_rank = 0;
  int seen = 0;
  for (const History::Argument& each : call.arguments()) {
    if (each.position != 1) continue;
    const bool is_gap = each.type != adapter::Argument::Type::kTensor;
    const bool is_mask = each.item_size == 1;
    if (is_mask || (is_gap && seen > 0 && seen < indexed)) return all_mixed(call);
    start += is_gap && seen == 0 ? 1 : 0;
    seen += is_gap ? 0 : 1;
    broadcast_rank = std::max<int>(broadcast_rank, each.rank);
  }
  if (start + indexed > given.first().rank()) return all_mixed(call);
  Dimensions dims{{last_of(given.first().rank(), given.result_rank())},
                  {last_of(given.result_rank(), given.result_rank())}};
  label_first(dims.inputs.front(), start);
  for (int each = 0; each < indexed; ++each) {
    const Operand& index = call.inputs[each + 1];
    Labels labels = last_of(index.rank(), start + broadcast_rank);
    const std::int64_t extent = given.first().sizes[start + each];
    const auto dim =
        std::find(index.sizes.begin(), index.sizes.end(), extent) - index.sizes.begin();
    const bool is_identity =
        dim < index.rank() && index.elements() == extent && given.is_arange(index);
    dims.inputs.front()[start + each] = is_identity ? labels[dim] : kMixed;
    dims.inputs.push_back(is_identity ? Labels() : labels);
  }
  return dims;
}

Dimensions with_reduction(Dimensions dims, const Given& given) {
  const double reduction = given.call.number_at(given.position, 1);  // As in at::Reduction.
  if (reduction != 0) dims.reduction = reduction == 1 ? Reduction::kMean : Reduction::kSum;
  return dims;
}

Dimensions elementwise_loss(const Given& given) {
  return with_reduction(broadcast(given.call), given);
}

Dimensions class_loss(const Given& given) {
  Dimensions dims = all_mixed(given.call);
  const int rank = given.first().rank();
  for (std::size_t each = 0; each < dims.inputs.size(); ++each) {
    if (given.call.inputs[each].position() > 1 || rank < 2) continue;
    Labels& labels = dims.inputs[each] = last_of(rank - 1, rank - 1);
    if (given.call.inputs[each].rank() == rank) labels.insert(labels.begin() + 1, kMixed);
  }
  label_first(dims.results.front(), rank);
  return with_reduction(std::move(dims), given);
}

// The states have the batch second. So has the sequence, unless it is batch_first.
Dimensions recurrent(const Given& given) {
  Dimensions dims = all_mixed(given.call);
  if (given.first().rank() != 3) return dims;
  const int batch = given.call.number_at(8) != 0 ? 0 : 1;
  for (std::size_t each = 0; each < dims.inputs.size(); ++each) {
    const int position = given.call.inputs[each].position();
    if (position <= 1) set_label(dims.inputs[each], position == 0 ? batch : 1, 0);
  }
  for (std::size_t each = 0; each < dims.results.size(); ++each)
    set_label(dims.results[each], each == 0 ? batch : 1, 0);
  return dims;
}

// nn.Transformer's fast paths, whose last tensor may be a mask.
Dimensions fused_attention(const Given& given) {
  Dimensions dims = keeping(given.call, 1, given.call.name.ends_with("attention") ? 2 : 0);
  if (given.call.inputs.back().position() == given.position) label_first(dims.inputs.back(), 1);
  return dims;
}

struct Rule {
  Dimensions (*dimensions)(const Given&);
  int position;
  std::string_view names;
};

constexpr auto kRules = std::to_array<Rule>({
    {elementwise, 0,
     "add sub rsub mul div true_divide floor_divide remainder fmod neg abs sign sgn pow square "
     "sqrt "
     "rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p logit logaddexp xlogy sin cos tan asin "
     "acos "
     "atan atan2 sinh cosh tanh erf erfc erfinv lgamma floor ceil round trunc clamp clamp_min "
     "clamp_max "
     "clip maximum minimum lerp addcmul addcdiv nan_to_num where masked_fill fill zero copy repeat "
     "tile "
     "eq ne lt le gt ge isnan isinf isfinite logical_and logical_or logical_not logical_xor "
     "bitwise_and bitwise_or bitwise_not bitwise_xor __and__ __or__ __xor__ __iand__ __ior__ polar "
     "relu relu6 leaky_relu rrelu elu selu celu gelu silu mish sigmoid log_sigmoid softplus "
     "softshrink "
     "hardshrink hardtanh hardsigmoid hardswish threshold dropout feature_dropout alpha_dropout "
     "feature_alpha_dropout bernoulli normal uniform"},
    {conversion, 0, "to _to_copy type_as clone contiguous pin_memory"},
    {per_sample, 0,
     "group_norm prelu max_pool1d max_pool2d max_pool3d max_pool1d_with_indices "
     "max_pool2d_with_indices max_pool3d_with_indices avg_pool1d avg_pool2d avg_pool3d "
     "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
     "adaptive_max_pool2d adaptive_max_pool3d upsample_nearest1d upsample_nearest2d "
     "upsample_nearest3d "
     "upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d pixel_shuffle "
     "pixel_unshuffle channel_shuffle im2col col2im"},
    {per_sample, 1, "grid_sampler lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"},
    {convolution, 0,
     "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution"},
    {batch_statistics, 0, "batch_norm instance_norm"},
    {linear, 0, "linear"},
    {layer_norm, 0, "layer_norm rms_norm"},
    {one_hot, 0, "one_hot"},
    {embedding, 0, "embedding"},
    {along, 1,
     "softmax log_softmax cumsum cumprod cummax cummin logcumsumexp glu flip cat concat "
     "concatenate "
     "gather scatter scatter_add"},
    {along, 2,
     "roll topk diff take_along_dim repeat_interleave fft_fft fft_ifft fft_rfft fft_irfft"},
    {sorting, 0, "sort argsort"},
    {on_matrices, 0, "tril triu scaled_dot_product_attention"},
    {padding, 0, "pad constant_pad_nd"},
    {reduction, 1,
     "sum mean prod max min amax amin argmax argmin median var std var_mean std_mean logsumexp any "
     "all "
     "count_nonzero"},
    {reduction, 2, "norm linalg_norm linalg_vector_norm cosine_similarity"},
    {distance, 0, "pairwise_distance"},
    {stacking, 0, "stack"},
    {matrix_product, 0, "matmul mm bmm mv addmm baddbmm cdist"},
    {einsum, 0, "einsum"},
    {index_select, 0, "index_select"},
    {indexing, 0, "index"},
    {elementwise_loss, 2, "mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss kl_div"},
    {elementwise_loss, 3, "binary_cross_entropy hinge_embedding_loss"},
    {elementwise_loss, 4, "binary_cross_entropy_with_logits margin_ranking_loss"},
    {class_loss, 3, "cross_entropy_loss nll_loss_nd nll_loss"},
    {recurrent, 0, "lstm gru rnn_tanh rnn_relu"},
    {fused_attention, 9, "_native_multi_head_attention"},
    {fused_attention, 18, "_transformer_encoder_layer_fwd"},
});

const Rule* rule_for(std::string_view name) {
  static const auto by_name = [] {
    std::map<std::string_view, const Rule*> all;
    for (const Rule& rule : kRules) {
      for (std::size_t at = 0; at < rule.names.size();) {
        const std::string_view each = rule.names.substr(at, rule.names.find(' ', at) - at);
        all[each] = &rule;
        at += each.size() + 1;
      }
    }
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

// An overload that a rule did not foresee has other ranks.
bool fits(const std::vector<Labels>& labels, const std::vector<Operand>& operands,
          bool may_be_empty) {
  return std::equal(labels.begin(), labels.end(), operands.begin(), operands.end(),
                    [&](const Labels& each, const Operand& operand) {
                      return std::ssize(each) == operand.rank() || (may_be_empty && each.empty());
                    });
}

}  // namespace

std::optional<Dimensions> dimensions_of(const OpCall& call, const IsArange& is_arange) {
  const Rule* const rule = rule_for(call.name);
  if (rule == nullptr || call.has_opaque || call.inputs.empty() || call.results.empty()) return {};
  if (call.name == "where" && call.arguments().size() == 1) return {};  // That is `nonzero`.
  Dimensions dims = rule->dimensions({call, rule->position, is_arange});
  if (!fits(dims.inputs, call.inputs, true) || !fits(dims.results, call.results, false)) return {};
  return dims;
}

bool is_known_op(std::string_view name) {
  return rule_for(name) != nullptr || is_reshape(name) || is_constant_factory(name);
}

bool is_elementwise(std::string_view name) {
  const Rule* const rule = rule_for(name);
  return rule != nullptr && rule->dimensions == elementwise;
}

bool is_reshape(std::string_view name) {
  return is_listed("reshape reshape_as flatten ravel", name);
}

bool is_constant_factory(std::string_view name) {
  if (name.starts_with("new_")) name.remove_prefix(4);
  if (name.ends_with("_like")) name.remove_suffix(5);
  return is_listed("zeros ones full empty empty_strided scalar_tensor", name);
}

}  // namespace opmem::report::advice
