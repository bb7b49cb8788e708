#include "trust.h"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <unordered_map>

namespace opmem::virtual_gpu {
namespace {

struct Mark {
  // Keeps the key from naming another storage. It does not keep the data.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  const void* data;  // A storage that has been resized holds other bytes.
  std::size_t bytes;
  Trust trust;
  std::uint64_t epoch;
};

struct Marks {
  std::mutex mutex;
  std::unordered_map<const c10::StorageImpl*, Mark> of_storage;
  std::size_t sweep_at = 1024;
};

Marks& marks() {
  static Marks* const instance = [] {
    const auto unlock = [] { marks().mutex.unlock(); };
    pthread_atfork([] { marks().mutex.lock(); }, unlock, unlock);
    return new Marks;  // Never destroyed: operators run at exit too.
  }();
  return *instance;
}

std::atomic<std::uint64_t> epoch{0};  // Counts the calls of doubt_the_card().

}  // namespace

bool is_plain(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kWrappers(
      {c10::DispatchKey::Python, c10::DispatchKey::Functionalize, c10::DispatchKey::Batched,
       c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper,
       c10::DispatchKey::ZeroTensor});
  if (!tensor.defined() || tensor.layout() != c10::kStrided || tensor.is_nested()) return false;
  return !tensor.key_set().has_any(kWrappers) && tensor.has_storage() && !tensor.is_quantized() &&
         (tensor.is_cpu() || tensor.is_cuda()) &&
         tensor.storage().device_type() == tensor.device().type() &&
         (tensor.numel() == 0 || tensor.storage().nbytes() != 0);
}

bool is_on_card(const at::Tensor& tensor) { return is_plain(tensor) && tensor.is_cuda(); }

bool is_small(const at::Tensor& tensor) {
  return tensor.numel() <= (tensor.is_floating_point() || tensor.is_complex() ? 1 << 12 : 1 << 20);
}

bool covers_storage(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() && tensor.nbytes() == tensor.storage().nbytes();
}

Trust trust_in(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return Trust::kKnown;
  const c10::Storage& storage = tensor.storage();
  const std::lock_guard lock(marks().mutex);
  const auto found = marks().of_storage.find(storage.unsafeGetStorageImpl());
  if (found == marks().of_storage.end() || found->second.data != storage.data() ||
      found->second.bytes != storage.nbytes()) {
    return tensor.is_cuda() ? Trust::kStale : Trust::kKnown;
  }
  const Mark& mark = found->second;
  return tensor.is_cuda() && mark.epoch != epoch ? std::min(mark.trust, Trust::kGuessed)
                                                 : mark.trust;
}

void set_trust(const at::Tensor& tensor, Trust trust) {
  const c10::Storage& storage = tensor.storage();
  Marks& all = marks();
  const std::lock_guard lock(all.mutex);
  all.of_storage.insert_or_assign(
      storage.unsafeGetStorageImpl(),
      Mark{storage.getWeakStorageImpl(), storage.data(), storage.nbytes(), trust, epoch});
  if (all.of_storage.size() < all.sweep_at) return;
  std::erase_if(all.of_storage, [](const auto& entry) { return entry.second.storage.expired(); });
  all.sweep_at = 2 * all.of_storage.size() + 1024;
}

void doubt_the_card() { ++epoch; }

}  // namespace opmem::virtual_gpu
