#include "query/kv_cache.h"

namespace opmem::report {

bool KvCacheSigns::match(const replay::Block& block, const Attribution& owner) {
  if (owner.role == Role::kTemporary || owner.role == Role::kParameter) return false;
  if (owner.library_line.find("/transformers/cache_utils.py:") != std::string::npos) return true;
  if (owner.module.ends_with(".kv_cache")) return true;
  const bool is_concatenation =
      owner.op == "aten::cat" || owner.op == "aten::concat" || owner.op == "aten::concatenate";
  if (!is_concatenation || block.tensor == 0) return false;
  // In training, sequences of many lengths are ordinary.
  const auto& highs = state_.analyses.peak.devices[state_.process.origins[block.origin].device];
  return !highs.phases.highs[static_cast<std::size_t>(replay::Phase::kBackward)] &&
         has_lengthened(state_.dictionary().tensors[block.tensor]);
}

bool KvCacheSigns::has_lengthened(const replay::Tensor& tensor) {
  constexpr std::size_t kMostDimensions = 5;
  const replay::Dictionary& names = state_.dictionary();
  const std::vector<std::int64_t> shape = names.numbers(tensor.shape);
  if (shape.size() < 3 || shape.size() > kMostDimensions) return false;
  if (tensors_.empty()) {
    for (replay::Id id = 0; id < names.tensors.size(); ++id)
      tensors_.emplace(names.tensors[id].dtype, names.numbers(names.tensors[id].shape));
  }
  const auto was_seen = [&](std::size_t dimension, std::int64_t shorter_by) {
    std::vector<std::int64_t> earlier = shape;
    earlier[dimension] -= shorter_by;
    return tensors_.contains({tensor.dtype, earlier});
  };
  for (std::size_t dimension = 1; dimension + 1 < shape.size(); ++dimension) {
    if (was_seen(dimension, 1) && was_seen(dimension, 2)) return true;
  }
  return false;
}

}  // namespace opmem::report
