#include "deferred.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>

#include <atomic>
#include <mutex>

namespace opmem::virtual_gpu {

struct DeferredBytes {
  std::function<at::Tensor()> compute;  // Dropped once it has run, and with it the inputs.
  Cost cost = {};
  at::Tensor bytes = {};

  const at::Tensor& get() {
    static auto* const mutex = new std::recursive_mutex;
    const std::lock_guard lock(*mutex);
    if (compute) bytes = compute();
    compute = nullptr;
    cost = {};
    return bytes;
  }
};

namespace {

constexpr std::size_t kMaxStorageBytes = std::size_t{256} << 20;
// About two seconds of the CPU's time. The depth bounds the recursion.
constexpr Cost kMaxCost{.depth = 1024, .bytes = std::size_t{2} << 30};
// Of the copies of large inputs, such as batches, that are alive at once.
constexpr std::size_t kMaxSnapshotBytes = std::size_t{256} << 20;

std::atomic<std::size_t> snapshot_bytes{0};  // A counter only.

// Where a tensor lies in its storage.
class View {
 public:
  explicit View(const at::Tensor& tensor)
      : sizes_(tensor.sizes()),
        strides_(tensor.strides()),
        offset_(tensor.storage_offset() * tensor.element_size()),
        options_(tensor.dtype()),
        is_conj_(tensor.is_conj()),
        is_neg_(tensor.is_neg()) {}

  at::Tensor in(const at::Tensor& bytes) const {
    char* const start = static_cast<char*>(bytes.mutable_data_ptr()) + offset_;
    at::Tensor view = at::from_blob(
        start, sizes_, strides_, [bytes](void*) {}, options_);
    view._set_conj(is_conj_);
    view._set_neg(is_neg_);
    return view;
  }

 private:
  at::DimVector sizes_;
  at::DimVector strides_;
  std::int64_t offset_;
  at::TensorOptions options_;
  bool is_conj_;
  bool is_neg_;
};

at::Tensor counted_copy(const at::Tensor& tensor) {
  const std::size_t bytes = tensor.nbytes();
  if (bytes <= kMaxCopiedBytes) return tensor.clone();
  if (snapshot_bytes + bytes > kMaxSnapshotBytes / 4) forget_dead_storages();
  TORCH_CHECK(snapshot_bytes + bytes <= kMaxSnapshotBytes, "too many inputs are kept");
  const at::Tensor copy = tensor.clone();
  snapshot_bytes += bytes;
  return at::from_blob(
      copy.mutable_data_ptr(), copy.sizes(), copy.strides(),
      [copy, bytes](void*) { snapshot_bytes -= bytes; }, copy.options());
}

std::shared_ptr<DeferredBytes> whole_storage(const at::Tensor& tensor) {
  if (auto deferred = contents_of(tensor).deferred) return deferred;
  const c10::Storage& storage = tensor.storage();
  const at::Tensor bytes = at::from_blob(const_cast<void*>(storage.data()),
                                         {static_cast<std::int64_t>(storage.nbytes())}, at::kByte);
  return std::make_shared<DeferredBytes>(DeferredBytes{nullptr, {}, counted_copy(bytes)});
}

}  // namespace

Snapshot snapshot_of(const at::Tensor& tensor) {
  // An expanded tensor is larger than its storage.
  if (tensor.numel() != 0 &&
      (contents_of(tensor).deferred || tensor.nbytes() > tensor.storage().nbytes())) {
    const std::shared_ptr<DeferredBytes> storage = whole_storage(tensor);
    return {[storage, view = View(tensor)] { return view.in(storage->get()); }, storage->cost};
  }
  at::Tensor copy = counted_copy(on_host(tensor));
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
    copy.unsafeGetTensorImpl()->set_wrapped_number(true);
  return {[kept = std::move(copy)] { return kept; }};
}

at::Tensor values_of(const at::Tensor& tensor) {
  const std::shared_ptr<DeferredBytes> deferred = contents_of(tensor).deferred;
  if (!deferred) return on_host(tensor);
  bytes_of(*deferred);
  return View(tensor).in(deferred->get());
}

const char* bytes_of(DeferredBytes& deferred) {
  if (deferred.cost.bytes > kMaxCopiedBytes) forget_dead_storages();
  return static_cast<const char*>(deferred.get().const_data_ptr());
}

Cost cost_of(const DeferredBytes& deferred) { return deferred.cost; }

bool can_defer(const at::Tensor& tensor, Cost cost) {
  return tensor.storage().nbytes() <= kMaxStorageBytes && cost.depth < kMaxCost.depth &&
         cost.bytes <= kMaxCost.bytes;
}

void defer_write(const at::Tensor& tensor, Snapshot value, Trust trust, bool is_new) {
  if (tensor.numel() == 0) return;
  Cost cost = value.cost;
  std::shared_ptr<DeferredBytes> rest;
  if (!is_new && !covers_storage(tensor)) {
    trust = std::min(trust, trust_in(tensor));
    TORCH_CHECK(trust >= Trust::kBounded, "the rest of the storage is not known");
    rest = whole_storage(tensor);
    cost = {std::max(cost.depth, rest->cost.depth), std::max(cost.bytes, rest->cost.bytes)};
  }
  cost = {cost.depth + 1, cost.bytes + tensor.nbytes()};
  TORCH_CHECK(can_defer(tensor, cost), "it is too dear");
  auto compute = [get = std::move(value.get), rest = std::move(rest), view = View(tensor),
                  size = static_cast<std::int64_t>(tensor.storage().nbytes())]() mutable {
    const at::Tensor written = std::exchange(get, nullptr)();
    // A mask that is filled row by row is not copied for each row.
    const at::Tensor bytes = !rest                   ? at::empty({size}, at::kByte)
                             : rest.use_count() == 1 ? rest->get()
                                                     : rest->get().clone();
    view.in(bytes).copy_(written);
    return bytes;
  };
  set_contents(tensor,
               {trust, std::make_shared<DeferredBytes>(DeferredBytes{std::move(compute), cost})});
}

void defer_fill(const at::Tensor& tensor, const at::Scalar& value, Trust trust) {
  if (!covers_storage(tensor) || !can_defer(tensor, {})) return;
  defer_write(tensor,
              {[value, type = tensor.scalar_type()] { return at::scalar_tensor(value, type); }},
              trust, true);
}

}  // namespace opmem::virtual_gpu
