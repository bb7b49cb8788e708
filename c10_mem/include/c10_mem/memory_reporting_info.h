// The hook between allocators, which report, and whoever listens.
#pragma once

#include <c10_mem/api.h>
#include <c10_mem/device.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace c10_mem {

/// A block was obtained. Report it after the allocation.
struct AllocEvent {
  const void* address = nullptr;
  std::size_t size = 0;  ///< What the block really takes.
  Device device = kCPU;
  std::size_t requested = 0;  ///< What the caller asked for; 0 means `size`.
  bool pooled = false;        ///< The block lies in a segment that a PoolEvent accounts for.
  bool reused = false;        ///< It came from a pool's cache, not from a new segment.
  /// It may lie inside another reported block, such as an arena's slab. Its bytes then count once.
  bool nested = false;
};

/// A block is about to be released. Report it first, or another thread may reuse the address.
struct FreeEvent {
  const void* address = nullptr;
  std::size_t size = 0;  ///< 0 if unknown. Only a block older than the profile needs it.
  Device device = kCPU;
  bool size_is_guess = false;  ///< Otherwise a size that is not the block's is a warning.
  /// It is the `nested` block at this address, and not a slab that begins there too.
  bool nested = false;
};

/// Every block that begins in this range is about to be released, as when an arena is reset. A slab
/// that holds `nested` blocks stays.
struct FreeRangeEvent {
  const void* address = nullptr;
  std::size_t size = 0;
  Device device = kCPU;
};

/// A pool's totals changed. Report it under the pool's lock, before the AllocEvent of a block that
/// it hands out and after the FreeEvent of one that it takes back.
struct PoolEvent {
  const void* pool = nullptr;  ///< Any address that tells this pool from others on the device.
  Device device = kCPU;
  std::size_t in_use = 0;           ///< Bytes handed out as blocks.
  std::size_t reserved = 0;         ///< Bytes in all its segments.
  std::size_t borrowed = 0;         ///< The part of `reserved` that came from another pool.
  const void* segment = nullptr;    ///< The segment that came or went, if one did.
  std::int64_t segment_change = 0;  ///< Its size: negative when it was released.
};

/// An allocation failed, after any retries.
struct OutOfMemoryEvent {
  std::size_t requested = 0;
  Device device = kCPU;
};

namespace detail {
struct HeapEvent;
}

/// A listener. Its methods run inside allocators, so they must not take an allocator's lock.
/// What a listener allocates itself is not reported.
class C10_MEM_API MemoryReportingInfo {
 public:
  MemoryReportingInfo() = default;
  MemoryReportingInfo(const MemoryReportingInfo&) = delete;
  MemoryReportingInfo& operator=(const MemoryReportingInfo&) = delete;
  virtual ~MemoryReportingInfo();

  virtual void on_alloc(const AllocEvent& /*event*/) noexcept {}
  virtual void on_free(const FreeEvent& /*event*/) noexcept {}
  virtual void on_free_range(const FreeRangeEvent& /*event*/) noexcept {}
  virtual void on_pool(const PoolEvent& /*event*/) noexcept {}
  virtual void on_out_of_memory(const OutOfMemoryEvent& /*event*/) noexcept {}

  /// Private: see detail/heap.h.
  virtual void on_heap(const detail::HeapEvent& /*event*/) noexcept {}
};

/// Makes `hook` this thread's listener for the guard's lifetime, in place of any earlier one.
class C10_MEM_API ThreadHookGuard {
 public:
  explicit ThreadHookGuard(MemoryReportingInfo& hook) noexcept;
  ThreadHookGuard(const ThreadHookGuard&) = delete;
  ThreadHookGuard& operator=(const ThreadHookGuard&) = delete;
  ~ThreadHookGuard();

 private:
  MemoryReportingInfo* previous_;
};

/// How many process-wide listeners there can be. The profiler takes one, for all its profiles.
inline constexpr std::size_t kMaxProcessHooks = 4;

/// Adds a listener for all threads. Throws std::length_error past kMaxProcessHooks.
C10_MEM_API void add_process_hook(MemoryReportingInfo& hook);

/// Removes it. A report already under way may still reach it, so keep the object alive.
C10_MEM_API void remove_process_hook(MemoryReportingInfo& hook) noexcept;

namespace detail {

/// Listeners on any thread. Relaxed: it only gates the slow path, which orders its own loads.
C10_MEM_API extern std::atomic<int> hook_count;

C10_MEM_API void dispatch(const AllocEvent& event) noexcept;
C10_MEM_API void dispatch(const FreeEvent& event) noexcept;
C10_MEM_API void dispatch(const FreeRangeEvent& event) noexcept;
C10_MEM_API void dispatch(const PoolEvent& event) noexcept;
C10_MEM_API void dispatch(const OutOfMemoryEvent& event) noexcept;

/// Only the copy has its address taken, so the caller builds no event unless this runs.
template <class Event>
void dispatch_copy(Event event) noexcept {
  dispatch(event);
}

}  // namespace detail

/// Whether anyone may be listening.
inline bool is_reporting() noexcept {
  return __builtin_expect(detail::hook_count.load(std::memory_order_relaxed), 0) != 0;
}

/// These tell this thread's listener and the process-wide ones. With none they cost one branch.
inline void report_alloc(const AllocEvent& event) noexcept {
  // Field by field: the compiler copies a whole struct slowly on a path that it considers cold.
  const auto& [address, size, device, requested, pooled, reused, nested] = event;
  if (is_reporting())
    detail::dispatch(AllocEvent{address, size, device, requested, pooled, reused, nested});
}
inline void report_free(const FreeEvent& event) noexcept {
  const auto& [address, size, device, size_is_guess, nested] = event;
  if (is_reporting()) detail::dispatch(FreeEvent{address, size, device, size_is_guess, nested});
}
inline void report_free_range(const FreeRangeEvent& event) noexcept {
  if (is_reporting()) detail::dispatch_copy(event);
}
inline void report_pool(const PoolEvent& event) noexcept {
  if (is_reporting()) detail::dispatch_copy(event);
}
inline void report_out_of_memory(const OutOfMemoryEvent& event) noexcept {
  if (is_reporting()) detail::dispatch_copy(event);
}

}  // namespace c10_mem
