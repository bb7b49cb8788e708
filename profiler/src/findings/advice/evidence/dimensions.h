// What PyTorch's ops do with their tensors' dimensions, in the notation of einsum.
#pragma once

#include <functional>

#include "findings/advice/evidence/op_call.h"

namespace opmem::report::advice {

/// A label for each dimension. Along one that inputs share with a result, the op works on each
/// index alone. One that no result has is reduced.
struct Dimensions {
  using Labels = std::vector<int>;
  /// The label of a dimension whose indices meet in any other way, or that is new.
  static constexpr int kMixed = -1;

  std::vector<Labels> inputs;  // Empty for an input whose values do not matter.
  std::vector<Labels> results;
  enum class Reduction : std::uint8_t { kOther, kSum, kMean } reduction = Reduction::kOther;
};

/// Whether a tensor holds 0, 1, 2 and so on.
using IsArange = std::function<bool(const Operand&)>;

/// Nothing for an op that is not known. Views and reshapes have no labels: follow their strides.
std::optional<Dimensions> dimensions_of(const OpCall& call, const IsArange& is_arange);

bool is_known_op(std::string_view name);
bool is_elementwise(std::string_view name);
/// It may copy its input into another shape, in the same order.
bool is_reshape(std::string_view name);
/// Its result has one value throughout, or none yet.
bool is_constant_factory(std::string_view name);

}  // namespace opmem::report::advice
