#include "findings/advice/evidence/dimensions.h"

#include "findings/advice/evidence/dimension_rules.h"

namespace opmem::report::advice {
namespace {

struct Rule {
  Dimensions (*dimensions)(const rules::Given&);
  int position;
  std::string_view names;
};

constexpr auto kRules = std::to_array<Rule>({
    {rules::elementwise, 0,
     "add sub rsub mul div true_divide floor_divide remainder fmod neg abs sign sgn pow square "
     "sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p logit logaddexp xlogy sin cos tan "
     "asin acos atan atan2 sinh cosh tanh erf erfc erfinv lgamma floor ceil round trunc clamp "
     "clamp_min clamp_max clip maximum minimum lerp addcmul addcdiv nan_to_num where masked_fill "
     "fill zero copy repeat tile eq ne lt le gt ge isnan isinf isfinite logical_and logical_or "
     "logical_not logical_xor bitwise_and bitwise_or bitwise_not bitwise_xor __and__ __or__ "
     "__xor__ __iand__ __ior__ polar relu relu6 leaky_relu rrelu elu selu celu gelu silu mish "
     "sigmoid log_sigmoid softplus softshrink hardshrink hardtanh hardsigmoid hardswish threshold "
     "dropout feature_dropout alpha_dropout feature_alpha_dropout bernoulli normal uniform"},
    {rules::conversion, 0, "to _to_copy type_as clone contiguous pin_memory"},
    {rules::per_sample, 0,
     "group_norm prelu max_pool1d max_pool2d max_pool3d max_pool1d_with_indices "
     "max_pool2d_with_indices max_pool3d_with_indices avg_pool1d avg_pool2d avg_pool3d "
     "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
     "adaptive_max_pool2d adaptive_max_pool3d upsample_nearest1d upsample_nearest2d "
     "upsample_nearest3d upsample_linear1d upsample_bilinear2d upsample_bicubic2d "
     "upsample_trilinear3d pixel_shuffle pixel_unshuffle channel_shuffle im2col col2im"},
    {rules::per_sample, 1, "grid_sampler lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"},
    {rules::convolution, 0,
     "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution"},
    {rules::batch_statistics, 0, "batch_norm instance_norm"},
    {rules::linear, 0, "linear"},
    {rules::layer_norm, 0, "layer_norm rms_norm"},
    {rules::one_hot, 0, "one_hot"},
    {rules::embedding, 0, "embedding"},
    {rules::along, 1,
     "softmax log_softmax cumsum cumprod cummax cummin logcumsumexp glu flip cat concat "
     "concatenate gather scatter scatter_add"},
    {rules::along, 2,
     "roll topk diff take_along_dim repeat_interleave fft_fft fft_ifft fft_rfft fft_irfft"},
    {rules::sorting, 0, "sort argsort"},
    {rules::on_matrices, 0, "tril triu scaled_dot_product_attention"},
    {rules::padding, 0, "pad constant_pad_nd"},
    {rules::reduction, 1,
     "sum mean prod max min amax amin argmax argmin median var std var_mean std_mean logsumexp "
     "any all count_nonzero"},
    {rules::reduction, 2, "norm linalg_norm linalg_vector_norm cosine_similarity"},
    {rules::distance, 0, "pairwise_distance"},
    {rules::stacking, 0, "stack"},
    {rules::matrix_product, 0, "matmul mm bmm mv addmm baddbmm cdist"},
    {rules::einsum, 0, "einsum"},
    {rules::index_select, 0, "index_select"},
    {rules::indexing, 0, "index"},
    {rules::elementwise_loss, 2,
     "mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss kl_div"},
    {rules::elementwise_loss, 3, "binary_cross_entropy hinge_embedding_loss"},
    {rules::elementwise_loss, 4, "binary_cross_entropy_with_logits margin_ranking_loss"},
    {rules::class_loss, 3, "cross_entropy_loss nll_loss_nd nll_loss"},
    {rules::recurrent, 0, "lstm gru rnn_tanh rnn_relu"},
    {rules::fused_attention, 9, "_native_multi_head_attention"},
    {rules::fused_attention, 18, "_transformer_encoder_layer_fwd"},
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
bool fits(const std::vector<Dimensions::Labels>& labels, const std::vector<Operand>& operands,
          bool may_be_empty) {
  return std::equal(labels.begin(), labels.end(), operands.begin(), operands.end(),
                    [&](const Dimensions::Labels& each, const Operand& operand) {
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
  return rule != nullptr && rule->dimensions == rules::elementwise;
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
