#include "cpu_wrapper.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10_mem/memory_reporting_info.h>
#include <opmem/adapter.h>

#include "slot.h"

namespace opmem::torch_adapter {
namespace {

// Blocks are exactly those of the default allocator, with no header: oneDNN frees a block through
// whichever allocator is current by then.
void release_block(void* address) {
  if (address == nullptr) return;
  c10_mem::report_free({.address = address});
  if (is_slot_foreign()) c10::profiledCPUMemoryReporter().Delete(address);
  c10::free_cpu(address);
}

class CpuWrapper final : public c10::Allocator {
 public:
  // Not through the default allocator, which would report to our slot too, and keeps a locked
  // table.
  c10::DataPtr allocate(std::size_t size) override {
    void* address = nullptr;
    try {
      address = c10::alloc_cpu(size);
    } catch (const c10::Error&) {
      c10_mem::report_out_of_memory({.requested = size});
      if (is_slot_foreign()) c10::profiledCPUMemoryReporter().OutOfMemory(size);
      throw;
    }
    if (address != nullptr) c10_mem::report_alloc({.address = address, .size = size});
    if (is_slot_foreign()) c10::profiledCPUMemoryReporter().New(address, size);
    return {address, address, &release_block, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release_block; }

  void copy_data(void* to, const void* from, std::size_t count) const override {
    default_copy_data(to, from, count);
  }
};

CpuWrapper* cpu_wrapper() {
  static auto* const instance = new CpuWrapper;  // Never destroyed: storages keep the pointer.
  return instance;
}

}  // namespace

void install_cpu_wrapper() {
  if (c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) c10::SetCPUAllocator(cpu_wrapper());
  if (c10::GetCPUAllocator() != cpu_wrapper()) {
    adapter::warn("foreign_allocator",
                  "torch's CPU allocator has been replaced: its tensors count only if it reports "
                  "them to torch's profiler, and only on the thread that started the profile");
  }
}

void remove_cpu_wrapper() noexcept {
  if (c10::GetCPUAllocator() == cpu_wrapper()) c10::SetCPUAllocator(c10::GetDefaultCPUAllocator());
}

bool watch_free(c10::DataPtr& block) noexcept {
  return block.get_deleter() == &release_block ||
         block.compare_exchange_deleter(c10::GetDefaultCPUAllocator()->raw_deleter(),
                                        &release_block);
}

}  // namespace opmem::torch_adapter
