#pragma once

#include <c10_mem/allocator.h>

#include <functional>
#include <utility>

namespace c10_mem {

/// Makes an Allocator of an existing pair of functions, which do not report to the hook themselves.
/// They may cut their blocks from one that another allocator has reported: the bytes count once.
class WrappedAllocator final : public Allocator {
 public:
  /// Returns null when there is no memory.
  using Obtain = std::function<void*(const Request& request)>;
  /// Gets the address and the requested size. Must not throw.
  using Release = std::function<void(void* address, std::size_t size)>;

  WrappedAllocator(Device device, Obtain obtain, Release release)
      : Allocator(device), obtain_(std::move(obtain)), release_(std::move(release)) {}

 private:
  Allocation do_allocate(const Request& request) override {
    return {.address = obtain_(request), .nested = true};
  }
  void do_deallocate(const Allocation& allocation) noexcept override {
    release_(allocation.address, allocation.size);
  }

  Obtain obtain_;
  Release release_;
};

}  // namespace c10_mem
