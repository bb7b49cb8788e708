#include "tensors.h"

#include <ATen/MapAllocator.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/TensorWrapper.h>
#include <opmem/adapter.h>

#include "cpu_wrapper.h"

namespace opmem::torch_adapter {
namespace {

std::optional<c10::IntArrayRef> shape_of(const c10::TensorImpl& tensor) {
  if (&tensor == c10::UndefinedTensorImpl::singleton() || tensor.is_nested() ||
      tensor.has_symbolic_sizes_strides()) {
    return std::nullopt;
  }
  return tensor.sizes_default();
}

c10::DataPtr* block_of(const c10::TensorImpl& tensor) {
  c10::StorageImpl* const storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  return storage != nullptr ? &storage->_mutable_data_ptr_no_checks() : nullptr;
}

std::optional<adapter::Storage> storage_of(const c10::TensorImpl& tensor) {
  const c10::DataPtr* const block = block_of(tensor);
  if (block == nullptr || block->get() == nullptr) return std::nullopt;
  const std::optional<c10_mem::Device> device = device_of(block->device());
  const std::optional<std::int64_t> size = tensor.unsafe_storage().sym_nbytes().maybe_as_int();
  if (!device || !size) return std::nullopt;
  return adapter::Storage{block->get(), static_cast<std::size_t>(*size), *device};
}

std::string_view dtype_name(c10::ScalarType type) {
  using enum c10::ScalarType;
  constexpr std::array<std::pair<c10::ScalarType, std::string_view>, 12> kShortNames = {{
      {Float, "f32"},
      {Half, "f16"},
      {BFloat16, "bf16"},
      {Double, "f64"},
      {Long, "i64"},
      {Int, "i32"},
      {Short, "i16"},
      {Char, "i8"},
      {Byte, "u8"},
      {Bool, "bool"},
      {ComplexFloat, "c64"},
      {ComplexDouble, "c128"},
  }};
  for (const auto& [known, name] : kShortNames) {
    if (known == type) return name;
  }
  return c10::toString(type);
}

// Only a tensor that spans its block can lend it a shape.
void describe_block(const c10::TensorImpl& tensor, const adapter::Storage& storage) {
  const std::optional<c10::IntArrayRef> shape = shape_of(tensor);
  if (!shape || !tensor.dtype_initialized()) return;
  if (c10::multiply_integers(*shape) * tensor.itemsize() != storage.size) return;
  adapter::describe(storage, dtype_name(c10::typeMetaToScalarType(tensor.dtype())),
                    {shape->data(), shape->size()});
}

// A sparse tensor, and one that torch.func has wrapped, has its memory in other tensors.
template <class Visit>
void for_each_block(const c10::TensorImpl& tensor, const Visit& visit) {
  if (const auto storage = storage_of(tensor)) return visit(tensor, *storage);
  if (&tensor == c10::UndefinedTensorImpl::singleton()) return;
  const auto enter = [&](const auto&... parts) {
    (for_each_block(*parts.unsafeGetTensorImpl(), visit), ...);
  };
  if (const auto* wrapper = dynamic_cast<const at::functorch::TensorWrapper*>(&tensor)) {
    enter(wrapper->value());
  } else if (const auto* batch = dynamic_cast<const at::functorch::BatchedTensorImpl*>(&tensor)) {
    enter(batch->value());
  } else if (const auto* coo = dynamic_cast<const at::SparseTensorImpl*>(&tensor)) {
    enter(coo->indices(), coo->values());
  } else if (const auto* csr = dynamic_cast<const at::SparseCsrTensorImpl*>(&tensor)) {
    enter(csr->compressed_indices(), csr->plain_indices(), csr->values());
  }
}

template <class Visit>
void for_each_block(c10::ArrayRef<const c10::IValue> values, Visit visit) {
  const auto visit_tensor = [&](const c10::IValue& value) {
    if (value.isTensor()) for_each_block(*value.unsafeToTensorImpl(), visit);
  };
  for (const c10::IValue& value : values) {
    visit_tensor(value);
    if (!value.isList()) continue;
    for (const c10::IValue& element : value.toListRef()) visit_tensor(element);
  }
}

}  // namespace

std::optional<c10_mem::Device> device_of(c10::Device device) noexcept {
  switch (device.type()) {
    case c10::DeviceType::CPU:
    case c10::DeviceType::MKLDNN:
    case c10::DeviceType::IDEEP:
      return c10_mem::kCPU;
    case c10::DeviceType::CUDA:
      return c10_mem::Device::cuda(std::max<int>(device.index(), 0));
    default:
      return std::nullopt;
  }
}

void add_shapes(c10::ArrayRef<const c10::IValue> inputs, InputShapes& shapes) {
  for (const c10::IValue& input : inputs) {
    const auto shape = input.isTensor() ? shape_of(*input.unsafeToTensorImpl()) : std::nullopt;
    shapes.add(shape.value_or(c10::IntArrayRef{}));
  }
}

void record_inputs(c10::ArrayRef<const c10::IValue> inputs) {
  for_each_block(inputs, [](const c10::TensorImpl& tensor, const adapter::Storage& storage) {
    describe_block(tensor, storage);  // Compiled code allocates tensors that no op returns.
    adapter::use(storage);
  });
}

void record_outputs(const std::vector<c10::IValue>& outputs) {
  for_each_block(c10::ArrayRef<const c10::IValue>(outputs.data(), outputs.size()), describe_block);
}

void record_found(const c10::TensorImpl& tensor, Role role, std::string_view module) {
  for_each_block(tensor, [&](const c10::TensorImpl& part, adapter::Storage storage) {
    c10::DataPtr& block = *block_of(part);
    const bool watched = storage.device.is_cuda() || watch_free(block);
    storage.borrowed = !watched && at::MapAllocator::fromDataPtr(block) == nullptr;
    if (storage.device.is_cuda()) {
      constexpr std::size_t kBlockMultiple =
          512;  // The least that the caching allocator rounds to.
      storage.size = (storage.size + kBlockMultiple - 1) / kBlockMultiple * kBlockMultiple;
    }
    // An input that borrows memory, from NumPy say, is a new view of it in each step.
    if (watched || role != Role::kInput) {
      adapter::found(storage, role, module);
    } else {
      adapter::set_role(storage, role);
    }
    describe_block(part, storage);
  });
}

}  // namespace opmem::torch_adapter
