// Gives blocks their dtype and shape. A block keeps its first description, but the first tensor to
// span it may be an op's intermediate: `stack` makes [48,32,32], and returns [16,3,32,32]. So what
// is seen inside an op waits until the outermost op returns, or the block is released.
#pragma once

#include <opmem/detail/adapter.h>

namespace opmem::torch_adapter {

struct Description {
  adapter::Storage storage;
  std::string_view dtype;  ///< A constant.
  std::span<const std::int64_t> shape;
};

/// Call around each of torch's own ops, on its thread. Describe its inputs and outputs outside this
/// pair.
void enter_op() noexcept;
void leave_op() noexcept;

void describe_input(const Description& description) noexcept;
/// Overrides any description from a nested op.
void describe_output(const Description& description) noexcept;

void describe_before_release(const void* address) noexcept;
/// Records this thread's deferred descriptions, if it is outside all ops or about to fail in one.
void describe_waiting_if_outside() noexcept;
void describe_all_waiting() noexcept;

}  // namespace opmem::torch_adapter
