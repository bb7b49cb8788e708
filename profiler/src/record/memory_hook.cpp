#include "record/memory_hook.h"

#include <c10_mem/allocation.h>
#include <c10_mem/memory_reporting_info.h>

#include "os/virtual_card.h"
#include "record/fan_out.h"
#include "record/heap.h"
#include "record/samples/sampling.h"

namespace opmem::record {
namespace {

using trace::Extent;
using trace::Kind;
using trace::Word;

Word word(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

bool is_plausible(std::size_t size, Log& log) {
  if (size <= c10_mem::kMaxBlockSize) [[likely]]
    return true;
  log.warn("bad_size", "a block was reported with a negative size, or one above 128 TiB");
  return false;
}

void write_alloc(const c10_mem::AllocEvent& event, Log& log) {
  if (!is_plausible(event.size, log) || !is_plausible(event.requested, log)) return;
  log.sync_place();
  if (log.options().with_modules) log.recording().found_blocks.forget(event.address);
  log.recording().described_blocks.forget(event.address);
  const int flags = (event.pooled ? Extent::kPooled : 0) | (event.reused ? Extent::kReused : 0) |
                    (event.nested ? Extent::kNested : 0);
  const Word where = log.extent(event.size, event.device, flags);
  log.write_alloc(word(event.address), where, event.requested != 0 ? event.requested : event.size);
  if (event.device.is_cpu()) count_towards_sample(log, event.size);
  log.bytes_since_check += event.size;
  if (log.bytes_since_check >= kBytesBetweenChecks) [[unlikely]]
    walk_if_filling(log);
}

void write_free(const c10_mem::FreeEvent& event, Log& log) {
  const std::size_t size = is_plausible(event.size, log) ? event.size : 0;
  sample_before_free(log, event.device.is_cpu() ? size : 0);
  const int flags = (log.is_profiled() ? 0 : Extent::kForeign) |
                    (event.size_is_guess ? Extent::kGuessed : 0) |
                    (event.nested ? Extent::kNested : 0);
  log.recording().described_blocks.forget(event.address);
  log.write<Kind::kFree>(word(event.address), log.extent(size, event.device, flags));
}

class MemoryHook final : public c10_mem::MemoryReportingInfo {
  [[gnu::flatten]] void on_alloc(const c10_mem::AllocEvent& event) noexcept override {
    if (event.address == nullptr) return;
    if (!event.device.is_cpu()) os::report_to_virtual_card(event.address, event.size);
    for_each_profiled_log([&](Log& log) {
      if (log.options().profile_memory) write_alloc(event, log);
    });
  }

  [[gnu::flatten]] void on_free(const c10_mem::FreeEvent& event) noexcept override {
    if (event.address == nullptr) return;
    for_each_log([&](Log& log) {
      if (log.options().profile_memory) write_free(event, log);
    });
  }

  void on_free_range(const c10_mem::FreeRangeEvent& event) noexcept override {
    for_each_log([&](Log& log) {
      if (!log.options().profile_memory || !is_plausible(event.size, log)) return;
      log.write<Kind::kFreeRange>(word(event.address), log.extent(event.size, event.device));
    });
  }

  void on_heap(const c10_mem::detail::HeapEvent& event) noexcept override { record_heap(event); }

  void on_pool(const c10_mem::PoolEvent& event) noexcept override {
    if (event.segment_change > 0) os::report_to_virtual_card(event.segment, event.segment_change);
    for_each_log([&](Log& log) {
      if (!log.options().profile_memory) return;
      log.write<Kind::kPool>(word(event.pool), log.extent(event.in_use, event.device),
                             event.reserved, event.borrowed, word(event.segment),
                             event.segment_change);
    });
  }

  void on_out_of_memory(const c10_mem::OutOfMemoryEvent& event) noexcept override {
    bool explained = false;  // Once, however many profiles are running.
    for_each_profiled_log([&](Log& log) {
      if (!log.options().profile_memory) return;
      const std::uint32_t stack = log.options().with_native_stacks ? log.native_stack() : 0;
      explained = write_failure(event, stack, explained, log) || explained;
    });
  }
};

MemoryHook& hook() {
  static auto* const instance = new MemoryHook;  // Never destroyed: a report may be under way.
  return *instance;
}

}  // namespace

bool write_failure(const c10_mem::OutOfMemoryEvent& event, std::uint32_t native_stack,
                   bool was_told, Log& log) {
  log.sync_place();
  // Failures are serialized, so that the latest one in the replay is this thread's.
  const std::lock_guard lock(log.recording().failure_mutex);
  log.write<Kind::kOutOfMemory>(log.extent(event.requested, event.device, Extent::kNativeStack),
                                native_stack);
  const bool is_new = log.recording().sink.explain_out_of_memory(was_told);
  walk_after_failure(log);
  return is_new;
}

void add_memory_hook() { c10_mem::add_process_hook(hook()); }

void remove_memory_hook() noexcept { c10_mem::remove_process_hook(hook()); }

}  // namespace opmem::record
