#include <c10_mem/cpu_allocator.h>

#include <algorithm>
#include <cstdlib>

namespace c10_mem {
namespace {

class CpuAllocator final : public Allocator {
 public:
  CpuAllocator() : Allocator(kCPU) {}

 private:
  Allocation do_allocate(const Request& request) override {
    void* address = nullptr;
    const std::size_t alignment = std::max(request.alignment, kCpuAlignment);
    if (posix_memalign(&address, alignment, request.size) != 0) return {};
    return {.address = address};
  }

  void do_deallocate(const Allocation& allocation) noexcept override {
    std::free(allocation.address);
  }
};

}  // namespace

Allocator& cpu_allocator() {
  static auto* const allocator = new CpuAllocator;
  return *allocator;
}

}  // namespace c10_mem
