// Reads tensors without changing them: no reference is kept, no op dispatched and no Python called.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10_mem/device.h>
#include <opmem/input_shapes.h>
#include <opmem/role.h>

#include <optional>

namespace opmem::torch_adapter {

/// Nothing for a device that opmem does not count.
std::optional<c10_mem::Device> device_of(c10::Device device) noexcept;

/// As torch.profiler has them: an empty shape for all but a plain tensor.
void add_shapes(c10::ArrayRef<const c10::IValue> inputs, InputShapes& shapes);

void record_inputs(c10::ArrayRef<const c10::IValue> inputs);
void record_outputs(const std::vector<c10::IValue>& outputs);

/// A tensor that a model or an optimizer holds, which may be older than the profile.
void record_found(const c10::TensorImpl& tensor, Role role, std::string_view module);

}  // namespace opmem::torch_adapter
