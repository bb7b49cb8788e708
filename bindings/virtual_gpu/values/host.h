// The card's memory is the host's, so torch's CPU kernels can run over the same bytes.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <span>

namespace opmem::virtual_gpu {

/// While it lives, this thread's operators and CPU tensors are seen by no profiler, mode or graph.
class Backstage {
 public:
  Backstage();
  Backstage(const Backstage&) = delete;
  Backstage& operator=(const Backstage&) = delete;
  ~Backstage();

 private:
  at::DisableRecordFunctionGuard unrecorded_;
  c10::impl::ForceDispatchKeyGuard only_kernels_;
};

/// Calls `visit` with each defined tensor in a value, which may be a list.
template <class Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

/// The tensors among an operator's results. One that it left out keeps its place, undefined.
std::vector<at::Tensor> tensors_in(std::span<const c10::IValue> results);

// The rest need a Backstage.

/// A CPU tensor over the same bytes.
at::Tensor on_host(const at::Tensor& tensor);

void set_to_zero(const at::Tensor& tensor);

/// Runs an operator's CPU kernel, and returns the tensors among its results. Throws if it fails.
std::vector<at::Tensor> run_on_host(const c10::OperatorHandle& op,
                                    std::span<const c10::IValue> arguments);

}  // namespace opmem::virtual_gpu
