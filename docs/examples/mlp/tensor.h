// A matrix whose memory comes from c10_mem, with Eigen for the arithmetic.
#pragma once

#include <c10_mem/allocator_registry.h>
#include <opmem/opmem.h>

#include <Eigen/Core>
#include <array>

class Tensor {
 public:
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  Tensor(Eigen::Index rows, Eigen::Index columns, const opmem::BlockName& name = {})
      : shape_{rows, columns},
        data_(c10_mem::get_allocator(c10_mem::kCPU).allocate(rows * columns * sizeof(float))) {
    opmem::name_block(data_, name);
  }

  const std::array<Eigen::Index, 2>& shape() const { return shape_; }
  Eigen::Index rows() const { return shape_[0]; }
  Eigen::Index columns() const { return shape_[1]; }
  Eigen::Map<Matrix> operator*() const {
    return {static_cast<float*>(data_.get()), rows(), columns()};
  }

 private:
  std::array<Eigen::Index, 2> shape_;
  c10_mem::DataPtr data_;
};
