#include "slot.h"

#include <c10/core/Allocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <c10_mem/memory_reporting_info.h>
#include <opmem/adapter.h>
#include <opmem/record_function.h>
#include <torch/csrc/profiler/orchestration/observer.h>

#include "cuda_hooks.h"
#include "tensors.h"

namespace opmem::torch_adapter {
namespace {

namespace torch_profiler = ::torch::profiler::impl;
using c10::ThreadLocalDebugInfo;

c10::DebugInfoBase* slot_content() {
  return ThreadLocalDebugInfo::get(c10::DebugInfoKind::PROFILER_STATE);
}

// The slot is a stack shared with other kinds of information, and only its top can be removed.
void vacate_slot() noexcept {
  try {
    ThreadLocalDebugInfo::_pop(c10::DebugInfoKind::PROFILER_STATE);
  } catch (const c10::Error&) {
    // The guard that lies above will put us back, and with no profile running we do nothing.
  }
}

// torch casts whatever is in the slot to ProfilerStateBase. With the state Disabled it still
// believes that no profiler is running.
class Reporter final : public torch_profiler::ProfilerStateBase {
 public:
  explicit Reporter(bool once)
      : ProfilerStateBase(torch_profiler::ProfilerConfig(torch_profiler::ProfilerState::Disabled,
                                                         /*report_input_shapes=*/false,
                                                         /*profile_memory=*/true)),
        once_(once) {}

  torch_profiler::ActiveProfilerType profilerType() override {
    return torch_profiler::ActiveProfilerType::NONE;
  }

  bool memoryProfilingEnabled() const override { return is_recording(); }

  void reportMemoryUsage(void* address, std::int64_t change, std::size_t in_use,
                         std::size_t reserved, c10::Device where) override {
    const std::optional<c10_mem::Device> device = device_of(where);
    if (!device) {
      adapter::warn("unsupported_device", "memory on devices other than CPU and CUDA is left out");
    } else if (device->is_cuda()) {
      report_cuda_block(address, change, in_use, reserved, *device);
    } else if (change > 0) {
      c10_mem::report_alloc({.address = address, .size = static_cast<std::size_t>(change)});
    } else if (change < 0) {
      // Without its size: torch's table keeps stale sizes for addresses that were reused.
      c10_mem::report_free({.address = address});
    }
    if (once_) vacate_slot();
  }

  void reportOutOfMemory(std::int64_t size, std::size_t in_use, std::size_t reserved,
                         c10::Device where) override {
    if (const std::optional<c10_mem::Device> device = device_of(where)) {
      if (device->is_cuda()) report_cuda_block(nullptr, 0, in_use, reserved, *device);
      c10_mem::report_out_of_memory({static_cast<std::size_t>(size), *device});
    }
    if (once_) vacate_slot();
  }

 private:
  bool once_;
};

struct Reporters {
  std::shared_ptr<Reporter> lasting = std::make_shared<Reporter>(false);
  std::shared_ptr<Reporter> once = std::make_shared<Reporter>(true);
};

const Reporters& reporters() {
  static const auto* const instance = new Reporters;  // Never destroyed: threads outlive main().
  return *instance;
}

constinit thread_local int profiles_started_here = 0;

void warn_of_other_profiler() noexcept {
  adapter::warn("torch_profiler_active",
                "torch.profiler ran during this profile: meanwhile, on its thread, CUDA memory, "
                "shared memory and resize_ of older tensors were not seen");
}

void vacate_if_ours() noexcept {
  while (slot_content() != nullptr && !is_slot_foreign()) {
    const auto before = ThreadLocalDebugInfo::current();
    vacate_slot();
    if (ThreadLocalDebugInfo::current() == before) return;
  }
}

}  // namespace

bool is_slot_foreign() noexcept {
  const c10::DebugInfoBase* const content = slot_content();
  return content != nullptr && content != reporters().lasting.get() &&
         content != reporters().once.get();
}

void enter_slot() {
  ++profiles_started_here;
  is_slot_foreign() ? warn_of_other_profiler() : step_back();
}

void leave_slot() noexcept {
  if (profiles_started_here > 0 && --profiles_started_here == 0) vacate_if_ours();
}

void step_aside() noexcept {
  vacate_if_ours();
  warn_of_other_profiler();
}

void step_back() noexcept {
  if (profiles_started_here > 0 && is_recording() && slot_content() == nullptr) {
    ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, reporters().lasting);
  }
}

void fill_slot_once() {
  if (slot_content() == nullptr) {
    ThreadLocalDebugInfo::_push(c10::DebugInfoKind::PROFILER_STATE, reporters().once);
  }
}

}  // namespace opmem::torch_adapter
