// What the Python package calls, through ctypes. None of these throws.
#include <opmem/adapter.h>
#include <opmem/torch.h>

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

}  // namespace

extern "C" {

OPMEM_API void opmem_torch_attach() noexcept { warn_on_error(opmem::attach_torch); }

OPMEM_API void opmem_torch_attach_cuda() noexcept { opmem::torch_adapter::attach_cuda_hooks(); }

OPMEM_API void opmem_torch_step_aside() noexcept { opmem::torch_adapter::step_aside(); }

OPMEM_API void opmem_torch_step_back() noexcept { opmem::torch_adapter::step_back(); }

// `_core.find_tensors` calls this one, by its address.
OPMEM_API void opmem_torch_found(const c10::TensorImpl* tensor, int code,
                                 const char* module) noexcept {
  using opmem::torch_adapter::record_found;
  warn_on_error([&] {
    const auto role = static_cast<opmem::Role>(code);
    record_found(*tensor, role, module);
    if (role != opmem::Role::kParameter) return;
    record_found(*tensor->grad().unsafeGetTensorImpl(), opmem::Role::kGradient, module);
  });
}
}
