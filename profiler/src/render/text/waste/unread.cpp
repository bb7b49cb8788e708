#include "render/text/waste/wording.h"

namespace opmem::report {
namespace {

Wording buffer_wording(const Waste& waste) {
  const char* cause = "Each of {count} layers has its own mask, {tensor}: {bytes} in all.";
  if (waste.share < 1)
    cause = "It makes {count} tensors like {tensor}, {bytes}, and ops read {share} of each.";
  if (waste.count == 1) cause = "It makes {tensor}, and ops read {share} of that.";
  return {"size the buffers for your inputs ({line})", cause,
          waste.op == "tril" || waste.op == "triu"
              ? "Build the mask at the input's length, or share one mask between the layers."
              : "Lower the largest length or batch that it is made for. If the layers' tensors are "
                "equal, share one."};
}

}  // namespace

Wording unread_wording(const Waste& waste) {
  using enum Waste::Form;
  switch (waste.form) {
    case kUnreadLogits:
      return {"compute only the logits that are read ({line})",
              "Logits are made for every position, {tensor}, and {other} reads {share} of them.",
              waste.count > 0
                  ? "Pass logits_to_keep={count} to the model, for its last positions. For others, "
                    "apply the head to those hidden states."
                  : "Pass logits_to_keep to the model, or apply the head only to the hidden states "
                    "that you need."};
    case kUnreadHead:
      return {"skip the head {module} ({line})",
              "It computes {tensor}, which nothing reads: only the model's other results are used.",
              "Call the base model, without its head."};
    case kGatheredSoftmax:
      return {
          "take the entries without a whole {op} ({line})",
          "It is computed for all of {tensor}, and {other} picks {share} of that.",
          waste.op.find("log_softmax") != std::string::npos
              ? "Loop over a few rows at a time, and take x.gather(-1, index) - x.logsumexp(-1, "
                "keepdim=True), under a checkpoint in training."
              : "Loop over a few rows at a time, and take (x.gather(-1, index) - x.logsumexp(-1, "
                "keepdim=True)).exp(), under a checkpoint in training.",
          "little"};
    case kMatchingPairs:
      return {"compute only the matching pairs ({line})",
              "It computes every pair, {tensor}, and {other} reads only the diagonal.",
              "Apply the same formula element by element, with no new axis."};
    case kDiagonal:
      return {"compute only the diagonal ({line})",
              "It builds a whole matrix, {tensor}, of which only the diagonal matters.",
              "Write (A * B.T).sum(1) for diag(A @ B), its sum for the trace, and d[:, None] * A "
              "for diag(d) @ A. For other uses, keep it as a vector or a sparse matrix."};
    case kSortedWhole:
      return {"use topk in place of {op} ({line})",
              "It sorts all of {tensor}, and {other} reads {share} of the result.",
              "Call topk(k), with largest=False for the smallest."};
    case kFullMatrices:
      return {"ask for the reduced decomposition ({line})",
              "It builds a full square factor, {tensor}, far larger than its input.",
              "Pass full_matrices=False to svd, or mode=\"reduced\" to qr, unless you need the "
              "null space."};
    case kIdentityRows:
      return {"make the one-hot rows directly ({line})",
              "It builds a whole identity matrix, {tensor}, to pick a few rows.",
              "Set ones in an array of zeros, or keep the indices."};
    case kLayerOutputs:
      return {"do not keep every layer's output ({line})",
              "The model returns {count} tensors like {tensor}, {bytes}, that nothing reads.",
              "Leave output_hidden_states and output_attentions off, and take last_hidden_state "
              "from the base model, or hook the one layer that you need."};
    case kUnreadCache:
      return {"pass use_cache=False ({line})",
              "The model keeps a KV cache of {bytes}, and no later call reads it.",
              "Pass use_cache=False to the call."};
    case kOversizedBuffers:
      return buffer_wording(waste);
    case kPadding:
      return {
          "batch samples of similar lengths ({line})",
          "The batch at the peak is padded to a length of {count}, and only {share} of it is data.",
          "Group the samples by length, fill batches up to a number of tokens, or truncate the "
          "longest.",
          "little"};
    case kFixedLength:
      return {"pad each batch only to its longest sample ({line})",
              "The batches are padded to {count} tokens, and the longest sample so far fills "
              "{share} of that.",
              "Give the tokenizer padding=\"longest\" in place of \"max_length\", or pad in the "
              "collator."};
    case kLongBatch:
      return {"limit the longest batches ({line})",
              "The batch at the peak takes {times} times the memory of the median batch.",
              "Truncate or skip the longest samples, or fill batches up to a number of tokens.",
              "little"};
    default:
      return {"select first, and compute only that part ({line})",
              "{op} makes {tensor}, and {other} reads only {share} of it.",
              waste.op == "randperm" ? "Draw only those indices, with random.sample(range(n), k)."
                                     : "Slice or index the op's input, in place of its result."};
  }
}

}  // namespace opmem::report
