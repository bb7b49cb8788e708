// One function for each family of ops, which labels the dimensions of a call. dimensions.cpp says
// which ops belong to each.
#pragma once

#include "findings/advice/evidence/dimensions.h"

namespace opmem::report::advice::rules {

struct Given {
  const OpCall& call;
  int position;  // Of the argument that the rule reads, such as `dim`.
  const IsArange& is_arange;

  const Operand& first() const { return call.inputs.front(); }
  int result_rank() const { return call.results.front().rank(); }
};

Dimensions elementwise(const Given& given);
Dimensions conversion(const Given& given);
Dimensions per_sample(const Given& given);
Dimensions convolution(const Given& given);
Dimensions batch_statistics(const Given& given);
Dimensions linear(const Given& given);
Dimensions layer_norm(const Given& given);
Dimensions one_hot(const Given& given);
Dimensions embedding(const Given& given);
Dimensions along(const Given& given);
Dimensions sorting(const Given& given);
Dimensions on_matrices(const Given& given);
Dimensions padding(const Given& given);
Dimensions reduction(const Given& given);
Dimensions distance(const Given& given);
Dimensions stacking(const Given& given);
Dimensions matrix_product(const Given& given);
Dimensions einsum(const Given& given);
Dimensions index_select(const Given& given);
Dimensions indexing(const Given& given);
Dimensions elementwise_loss(const Given& given);
Dimensions class_loss(const Given& given);
Dimensions recurrent(const Given& given);
Dimensions fused_attention(const Given& given);

}  // namespace opmem::report::advice::rules
