#include <c10_mem/allocator_registry.h>
#include <c10_mem/cpu_allocator.h>

#include <array>

namespace c10_mem {
namespace {

// Sequentially consistent, so whoever gets an allocator sees it constructed.
std::atomic<Allocator*>& slot(Device device) {
  static constinit std::array<std::atomic<Allocator*>, Device::kMaxCudaDevices + 1> slots{};
  return slots[device.index() + 1];
}

}  // namespace

Allocator& get_allocator(Device device) {
  if (Allocator* allocator = slot(device)) return *allocator;
  if (device.is_cpu()) return cpu_allocator();
  throw std::runtime_error("no allocator is registered for " + device.str() +
                           ": call c10_mem::set_allocator first");
}

void set_allocator(Allocator& allocator) noexcept { slot(allocator.device()) = &allocator; }

void reset_allocator(Device device) noexcept { slot(device) = nullptr; }

}  // namespace c10_mem
