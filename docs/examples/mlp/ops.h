// The framework's operators. One macro instruments each.
#pragma once

#include "tensor.h"
#include "thread_pool.h"

/// Each worker takes a band of rows, which it computes in scratch space.
inline Tensor matmul(ThreadPool& pool, const Tensor& a, const Tensor& b,
                     const opmem::BlockName& name) {
  OPMEM_RECORD_OPERATOR("matmul", {a.shape(), b.shape()});
  Tensor product(a.rows(), b.columns(), name);
  const Eigen::Index band = (a.rows() + pool.size() - 1) / pool.size();
  std::vector<std::future<void>> bands;
  for (Eigen::Index first = 0; first < a.rows(); first += band) {
    bands.push_back(pool.submit([&, first] {
      OPMEM_TAG_SCRATCH();
      const Tensor part(std::min(band, a.rows() - first), b.columns());
      (*part).noalias() = (*a).middleRows(first, part.rows()).lazyProduct(*b);
      (*product).middleRows(first, part.rows()) = *part;
    }));
  }
  for (std::future<void>& each : bands) each.get();
  return product;
}

inline Tensor transpose(const Tensor& x) {
  OPMEM_RECORD_OPERATOR("transpose", {x.shape()});
  OPMEM_TAG_SCRATCH();
  Tensor result(x.columns(), x.rows());
  *result = (*x).transpose();
  return result;
}

inline void relu_in_place(const Tensor& x) {
  OPMEM_RECORD_OPERATOR("relu_", {x.shape()});
  *x = (*x).cwiseMax(0.0F);
}

inline void relu_backward_in_place(const Tensor& gradient, const Tensor& output) {
  OPMEM_RECORD_OPERATOR("relu_backward_", {gradient.shape(), output.shape()});
  *gradient = ((*output).array() > 0).select(*gradient, 0.0F);
}

/// The gradient of half the mean squared error of a row.
inline Tensor mse_backward(const Tensor& output, const Tensor& target) {
  OPMEM_RECORD_OPERATOR("mse_backward", {output.shape(), target.shape()});
  Tensor gradient(output.rows(), output.columns(), {"error", opmem::Role::kTemporary});
  *gradient = (*output - *target) / static_cast<float>(output.rows());
  return gradient;
}
