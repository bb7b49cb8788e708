#pragma once

#include <c10_mem/allocator.h>

#include <algorithm>
#include <memory_resource>

namespace c10_mem {

/// Lets std::pmr containers draw on an Allocator.
class MemoryResource final : public std::pmr::memory_resource {
 public:
  explicit MemoryResource(Allocator& allocator) : allocator_(&allocator) {}

 private:
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    // A memory resource may not return null, even for 0 bytes.
    return allocator_->raw_allocate({std::max<std::size_t>(size, 1), alignment});
  }
  void do_deallocate(void* address, std::size_t /*size*/, std::size_t /*alignment*/) override {
    allocator_->raw_deallocate(address);
  }
  bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    const auto* same = dynamic_cast<const MemoryResource*>(&other);
    return same != nullptr && same->allocator_ == allocator_;
  }

  Allocator* allocator_;
};

}  // namespace c10_mem
