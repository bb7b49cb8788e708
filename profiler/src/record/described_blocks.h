// The blocks whose dtype and shape a profile has been told. The first description is the one that
// counts, and without this cache a quarter of a training step's trace would repeat them.
#pragma once

#include <opmem/detail/adapter.h>

#include <atomic>
#include <vector>

#include "trace/hash.h"

namespace opmem::record {

/// A cache of fixed size. Relaxed, for the reasons that FoundBlocks gives.
class DescribedBlocks {
 public:
  explicit DescribedBlocks(bool is_needed) : slots_(is_needed ? kSlots : 0) {}

  bool has(const adapter::Storage& storage) {
    const bool is_told_by_index = storage.device.is_cpu() || storage.device.is_cuda();
    return is_told_by_index &&
           slot_of(storage.address).load(std::memory_order_relaxed) == entry_of(storage);
  }

  void add(const adapter::Storage& storage) {
    slot_of(storage.address).store(entry_of(storage), std::memory_order_relaxed);
  }

  /// Whenever a block at that address comes or goes.
  void forget(const void* address) {
    if (!slots_.empty()) slot_of(address).store(0, std::memory_order_relaxed);
  }

 private:
  static constexpr std::size_t kSlots = 8192;

  static std::uint64_t hash_of(const void* address) {
    return trace::mix(reinterpret_cast<std::uintptr_t>(address));
  }
  static std::uint64_t entry_of(const adapter::Storage& storage) {
    const std::uint64_t device = storage.device.is_cuda() ? storage.device.index() + 1 : 0;
    return trace::mix(hash_of(storage.address) + (storage.size << 8) + device) | 1;
  }
  std::atomic<std::uint64_t>& slot_of(const void* address) {
    return slots_[hash_of(address) % kSlots];
  }

  std::vector<std::atomic<std::uint64_t>> slots_;
};

}  // namespace opmem::record
