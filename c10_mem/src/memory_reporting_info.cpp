#include <c10_mem/detail/heap.h>
#include <c10_mem/memory_reporting_info.h>

#include <array>
#include <stdexcept>
#include <utility>

namespace c10_mem {
namespace {

// Trivially destructible: blocks are freed by other thread-local objects' destructors too.
struct ThreadState {
  MemoryReportingInfo* hook = nullptr;
  bool dispatching = false;
};
C10_MEM_THREAD_LOCAL ThreadState this_thread;

// Release and acquire: whoever sees a listener sees it constructed.
constinit std::array<std::atomic<MemoryReportingInfo*>, kMaxProcessHooks> process_hooks{};

template <auto Method, class Event>
void fan_out(const Event& event) noexcept {
  ThreadState& thread = this_thread;
  if (thread.dispatching) return;
  thread.dispatching = true;
  if (thread.hook != nullptr) (thread.hook->*Method)(event);
#pragma GCC unroll 4
  for (const auto& entry : process_hooks) {
    if (auto* hook = entry.load(std::memory_order_acquire)) (hook->*Method)(event);
  }
  thread.dispatching = false;
}

}  // namespace

constinit std::atomic<int> detail::hook_count{0};
C10_MEM_THREAD_LOCAL detail::Unreported detail::unreported = Unreported::kNothing;

MemoryReportingInfo::~MemoryReportingInfo() = default;

ThreadHookGuard::ThreadHookGuard(MemoryReportingInfo& hook) noexcept
    : previous_(std::exchange(this_thread.hook, &hook)) {
  ++detail::hook_count;
}

ThreadHookGuard::~ThreadHookGuard() {
  this_thread.hook = previous_;
  --detail::hook_count;
}

void add_process_hook(MemoryReportingInfo& hook) {
  for (auto& entry : process_hooks) {
    MemoryReportingInfo* empty = nullptr;
    if (entry.compare_exchange_strong(empty, &hook)) {
      ++detail::hook_count;
      return;
    }
  }
  throw std::length_error("c10_mem takes at most 4 process-wide hooks: remove one first");
}

void remove_process_hook(MemoryReportingInfo& hook) noexcept {
  for (auto& entry : process_hooks) {
    MemoryReportingInfo* expected = &hook;
    if (entry.compare_exchange_strong(expected, nullptr)) --detail::hook_count;
  }
}

void detail::dispatch(const AllocEvent& event) noexcept {
  fan_out<&MemoryReportingInfo::on_alloc>(event);
}
void detail::dispatch(const FreeEvent& event) noexcept {
  fan_out<&MemoryReportingInfo::on_free>(event);
}
void detail::dispatch(const FreeRangeEvent& event) noexcept {
  fan_out<&MemoryReportingInfo::on_free_range>(event);
}
void detail::dispatch(const PoolEvent& event) noexcept {
  fan_out<&MemoryReportingInfo::on_pool>(event);
}
void detail::dispatch(const OutOfMemoryEvent& event) noexcept {
  fan_out<&MemoryReportingInfo::on_out_of_memory>(event);
}

void detail::dispatch(const HeapEvent& event) noexcept {
  fan_out<&MemoryReportingInfo::on_heap>(event);
}

}  // namespace c10_mem
