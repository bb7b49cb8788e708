#include "cuda_hooks.h"

#include <c10_mem/memory_reporting_info.h>
#include <opmem/adapter.h>
#include <opmem/record_function.h>

#include <mutex>

#include "slot.h"

#ifdef OPMEM_TORCH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#endif

namespace opmem::torch_adapter {
namespace {

// All relaxed: a device's totals change under the allocator's lock, and the flags gate a mutex.
struct PoolTotals {
  std::atomic<std::size_t> in_use{0};
  std::atomic<std::size_t> reserved{0};  // 0 while unknown.
};
constinit std::array<PoolTotals, c10_mem::Device::kMaxCudaDevices> pool_totals;
constinit std::atomic<bool> hooks_attached{false};
constinit std::atomic<bool> hooks_due{false};

// What the trace hook has said of the allocation that the slot is about to report.
struct Announced {
  const void* address = nullptr;
  std::size_t requested = 0;
  bool new_segment = false;
};
constinit thread_local Announced announced;

void report_totals(c10_mem::Device device, std::size_t in_use, std::size_t reserved,
                   const void* segment = nullptr, std::int64_t segment_change = 0) {
  PoolTotals& totals = pool_totals[device.index()];
  totals.in_use.store(in_use, std::memory_order_relaxed);
  totals.reserved.store(reserved, std::memory_order_relaxed);
  c10_mem::report_pool({&totals, device, in_use, reserved, 0, segment, segment_change});
}

#ifdef OPMEM_TORCH_CUDA

namespace cuda_allocator = c10::cuda::CUDACachingAllocator;

void on_segment(int index, const void* segment, std::int64_t change) {
  const PoolTotals& totals = pool_totals[index];
  // With unknown totals this is only the segment's size, until the slot's next report.
  const auto reserved = static_cast<std::int64_t>(totals.reserved.load(std::memory_order_relaxed));
  report_totals(c10_mem::Device::cuda(index), totals.in_use.load(std::memory_order_relaxed),
                std::max<std::int64_t>(reserved + change, 0), segment, change);
}

// Runs under the allocator's lock. Generic, since the entry's type has moved between namespaces.
constexpr auto kOnTraceEntry = [](const auto& entry) {
  using Entry = std::decay_t<decltype(entry)>;
  if (!is_recording()) return;
  const auto* const address = std::bit_cast<const void*>(entry.addr_);
  const auto size = static_cast<std::int64_t>(entry.size_);
  switch (entry.action_) {
    case Entry::SEGMENT_ALLOC:
    case Entry::SEGMENT_MAP:
      announced.new_segment = true;
      return on_segment(entry.device_, address, size);
    case Entry::SEGMENT_FREE:
    case Entry::SEGMENT_UNMAP:
      return on_segment(entry.device_, address, -size);
    case Entry::ALLOC:
      announced.address = address;
      announced.requested = entry.size_;
      [[fallthrough]];
    case Entry::FREE_REQUESTED:
    case Entry::OOM:
      return fill_slot_once();  // So that threads which the program made are seen too.
    default:
      return;
  }
};

void attach_to_allocator() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!cuda_allocator::get()->initialized()) return;
  if (cuda_allocator::name() != "native" || !cuda_allocator::isEnabled()) {
    return adapter::warn("cuda_allocator_unseen",
                         "PyTorch is not using its own CUDA caching allocator, and no other "
                         "reports its blocks: its CUDA memory is left out");
  }
  if (hooks_attached.load(std::memory_order_relaxed)) return;
  cuda_allocator::attachAllocatorTraceTracker(kOnTraceEntry);
  hooks_attached.store(true, std::memory_order_relaxed);
}

#else

void attach_to_allocator() {}

#endif

}  // namespace

void attach_cuda_hooks() noexcept {
  try {
    attach_to_allocator();
  } catch (const std::exception& error) {
    adapter::warn("cuda_hooks_missing", error.what());
  }
}

void attach_cuda_hooks_if_due() noexcept {
  if (hooks_due.load(std::memory_order_relaxed) && hooks_due.exchange(false)) attach_cuda_hooks();
}

void forget_cuda_totals() noexcept {
  for (PoolTotals& totals : pool_totals) totals.in_use = totals.reserved = 0;
}

void report_cuda_block(const void* address, std::int64_t change, std::size_t in_use,
                       std::size_t reserved, c10_mem::Device device) noexcept {
  const bool pooled = reserved != 0;
  if (pooled && !hooks_attached.load(std::memory_order_relaxed)) {
    hooks_due.store(true, std::memory_order_relaxed);
    adapter::warn("cuda_hooks_missing",
                  "PyTorch's CUDA trace hook was not attached: requested sizes, segments and other "
                  "threads' CUDA memory are missing");
  }
  const auto size = static_cast<std::size_t>(change < 0 ? -change : change);
  if (change < 0) c10_mem::report_free({address, size, device});
  if (pooled) report_totals(device, in_use, reserved);
  if (change <= 0) return;
  const Announced known = std::exchange(announced, {});
  const bool same = known.address == address;
  c10_mem::report_alloc(
      {address, size, device, same ? known.requested : 0, pooled, same && !known.new_segment});
}

}  // namespace opmem::torch_adapter
