// What the Python package calls, through ctypes. None of these throws.
#include <opmem/adapter.h>
#include <opmem/torch.h>
#include <torch/csrc/autograd/variable.h>

#include "cuda_hooks.h"
#include "slot.h"
#include "tensors.h"

namespace {

template <class Action>
void warn_on_error(Action action) noexcept {
  try {
    action();
  } catch (const std::exception& error) {
    opmem::adapter::warn("adapter_failed", error.what());
  }
}

// An argument that autograd has seen made is another model's.
bool is_activation(const c10::TensorImpl& tensor) {
  const auto* const meta = static_cast<torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  return meta != nullptr && meta->grad_fn_ != nullptr;
}

}  // namespace

extern "C" {

OPMEM_API void opmem_torch_attach() noexcept { warn_on_error(opmem::attach_torch); }

OPMEM_API void opmem_torch_attach_cuda() noexcept { opmem::torch_adapter::attach_cuda_hooks(); }

OPMEM_API void opmem_torch_step_aside() noexcept { opmem::torch_adapter::step_aside(); }

OPMEM_API void opmem_torch_step_back() noexcept { opmem::torch_adapter::step_back(); }

// `_core.TensorFinder` calls this one, by its address.
OPMEM_API void opmem_torch_found(const c10::TensorImpl* tensor, int code,
                                 const char* module) noexcept {
  using opmem::torch_adapter::record_found;
  warn_on_error([&] {
    const auto role = static_cast<opmem::Role>(code);
    if (role == opmem::Role::kInput && is_activation(*tensor)) return;
    record_found(*tensor, role, module);
    if (role != opmem::Role::kParameter) return;
    record_found(*tensor->grad().unsafeGetTensorImpl(), opmem::Role::kGradient, module);
  });
}
}
