#include "render/text/waste/wording.h"

namespace opmem::report {
namespace {

const char* attention_remedy(Waste::Obstacle obstacle) {
  using enum Waste::Obstacle;
  switch (obstacle) {
    case kRank:
      return "Reshape the query, key and value to 4-D: [batch, heads, length, head size].";
    case kDtype:
      return "Give it a dtype that a fused kernel takes. Before Ampere, as on a T4, that is "
             "float16 and not bfloat16, and no card takes float64.";
    case kHeads:
      return "Give the key and the value the query's batch size and number of heads, with expand() "
             "or repeat_interleave(), in place of enable_gqa or broadcasting.";
    case kHeadSize:
      return "Pad the head size of the query, key and value with zeros to one multiple of 8, and "
             "pass the old scale.";
    case kStride:
      return "Call contiguous() on the query, key and value.";
    case kDropout:
      return "Pass dropout_p=0, since the CPU has no fused kernel with dropout.";
    case kOther:
      break;
  }
  return "Remove that obstacle, and any sdpa_kernel() or enable_*_sdp(False) that rules the fused "
         "kernels out.";
}

}  // namespace

Wording attention_wording(const Waste& waste) {
  using enum Waste::Form;
  constexpr const char* kScores =
      "Attention builds its whole matrix of scores, {tensor}, which a fused kernel never stores.";
  switch (waste.form) {
    case kMathAttention:
      return {"let attention use a fused kernel ({line})",
              waste.name.empty()
                  ? "scaled_dot_product_attention fell back to its math kernel, which builds all "
                    "the scores, {tensor}."
                  : "scaled_dot_product_attention fell back to its math kernel, which builds all "
                    "the scores, {tensor}. PyTorch's reason: \"{name}\"",
              attention_remedy(waste.obstacle)};
    case kEagerAttention:
      return {"use sdpa in place of eager attention ({line})", kScores,
              "Load the model with attn_implementation=\"sdpa\", and leave output_attentions off."};
    case kAttentionWeights:
      return {"pass need_weights=False to MultiheadAttention ({line})",
              "To return the attention weights, it builds all the scores, {tensor}.",
              "With need_weights=False it uses a fused kernel, and returns None for the weights."};
    case kAttentionProcessor:
      return {"use the fused attention processor ({line})", kScores,
              "Call set_attn_processor(AttnProcessor2_0()), and leave attention slicing off."};
    case kAttentionFastPath:
      return {"keep attention off its fast path ({line})",
              "In inference, PyTorch's fast path for attention builds all the scores, {tensor}.",
              "Call torch.backends.mha.set_fastpath_enabled(False), and pass need_weights=False to "
              "a MultiheadAttention."};
    case kDenseMask:
      return {"give attention no dense mask ({line})",
              "The mask has an entry for every pair of positions, as {tensor}, and takes {bytes} "
              "with its copies.",
              "Pass is_causal=True in place of a causal mask, and a padding mask as [batch, 1, 1, "
              "length]. For any other, use flex_attention."};
    default:
      return {"use scaled_dot_product_attention ({line})", kScores,
              "Replace the two products and the softmax with F.scaled_dot_product_attention(q, k, "
              "v), on [batch, heads, length, head size] tensors. Pass any mask or bias as "
              "attn_mask or is_causal, "
              "and your own scale as scale."};
  }
}

}  // namespace opmem::report
