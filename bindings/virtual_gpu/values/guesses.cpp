#include "guesses.h"

#include <ATen/Context.h>
#include <ATen/ops/arange.h>

#include "observer.h"

namespace opmem::virtual_gpu {
namespace {

std::optional<std::int64_t> dimension_of(const c10::OperatorHandle& op,
                                         std::span<const c10::IValue> arguments) {
  const std::optional<int> index = op.schema().argumentIndexWithName("dim");
  return index ? arguments[*index].toOptional<std::int64_t>() : std::nullopt;
}

}  // namespace

std::optional<std::int64_t> result_count(const c10::OperatorHandle& op,
                                         std::span<const c10::IValue> arguments, Trust trust) {
  const std::string& name = op.schema().name();
  const bool is_unique = name.starts_with("aten::unique_") || name.starts_with("aten::_unique");
  if (name != "aten::nonzero" && !is_unique) return std::nullopt;
  const at::Tensor& input = arguments[0].toTensor();
  if (!is_on_card(input)) return std::nullopt;
  const std::optional<std::int64_t> dimension = dimension_of(op, arguments);
  // Of booleans, unique counts the true ones.
  const bool counts_true = !is_unique || (input.scalar_type() == at::kBool && !dimension &&
                                          name != "aten::unique_consecutive");
  if (trust == Trust::kRouted) {
    opmem_virtual_gpu_doubt(Doubt::kGuess,
                            "has a size from a topk, which is taken to choose evenly");
  } else if (trust != Trust::kKnown) {
    opmem_virtual_gpu_doubt(Doubt::kGuess,
                            "has a size that depends on values that were not computed, and takes "
                            "its upper bound");
    return dimension ? input.size(*dimension) : input.numel();
  }
  const Backstage backstage;
  if (counts_true) return on_host(input).count_nonzero().item<std::int64_t>();
  return run_on_host(op, arguments).front().size(dimension.value_or(0));
}

void doubt_timed_choice(const c10::OperatorHandle& op) {
  if (at::globalContext().benchmarkCuDNN() &&
      op.schema().name().starts_with("aten::cudnn_convolution")) {
    opmem_virtual_gpu_doubt(Doubt::kOtherWorkspace,
                            "uses cudnn.benchmark: a real card may choose another workspace");
  }
}

void doubt_message(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  if (name == "c10d::send" || name.starts_with("c10d::recv")) {
    opmem_virtual_gpu_doubt(Doubt::kPointToPoint, "sends to or receives from a single rank");
  }
}

void improve_guess(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments,
                   std::span<const at::Tensor> results, bool computed) {
  if (results.empty() || !is_on_card(results.back()) || !is_small(results.back())) return;
  const at::Tensor& last = results.back();
  const std::string& name = op.schema().name();
  if (name == "aten::all" && !computed) {
    on_host(last).fill_(true);  // Programs ask whether all is well, as in isfinite(x).all().
  } else if (!computed && (name == "aten::argmax" || name == "aten::multinomial")) {
    // Token 0 ends a text in some vocabularies, and generation would stop with an empty cache.
    const at::Tensor& scores = arguments[0].toTensor();
    const std::optional<std::int64_t> dimension =
        name == "aten::argmax" ? dimension_of(op, arguments) : -1;
    on_host(last).fill_(
        (dimension && scores.dim() != 0 ? scores.size(*dimension) : scores.numel()) / 2);
  } else if (name == "aten::topk" && last.numel() != 0 && last.dim() != 0) {
    // Or a mixture of experts would send every token to the first.
    const std::int64_t dimension = dimension_of(op, arguments).value_or(-1);
    const at::Tensor indices = on_host(last).transpose(dimension, -1);
    const std::int64_t choices = arguments[0].toTensor().size(dimension);
    indices.copy_(at::arange(last.numel()).remainder(choices).view(indices.sizes()));
    set_trust(last, Trust::kRouted);
  }
}

}  // namespace opmem::virtual_gpu
