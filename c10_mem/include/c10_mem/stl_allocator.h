#pragma once

#include <c10_mem/allocator_registry.h>

#include <new>

namespace c10_mem {

/// Lets standard containers draw on an Allocator: by default, the one registered for the CPU.
template <class T>
class StlAllocator {
 public:
  using value_type = T;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  StlAllocator() : allocator_(&get_allocator(kCPU)) {}
  explicit StlAllocator(Allocator& allocator) noexcept : allocator_(&allocator) {}
  template <class U>
  StlAllocator(const StlAllocator<U>& other) noexcept : allocator_(&other.allocator()) {}

  T* allocate(std::size_t count) {
    if (count > kMaxBlockSize / sizeof(T)) throw std::bad_array_new_length();
    return static_cast<T*>(allocator_->raw_allocate({count * sizeof(T), alignof(T)}));
  }
  void deallocate(T* address, std::size_t /*count*/) noexcept {
    allocator_->raw_deallocate(address);
  }

  Allocator& allocator() const noexcept { return *allocator_; }

  template <class U>
  bool operator==(const StlAllocator<U>& other) const noexcept {
    return allocator_ == &other.allocator();
  }

 private:
  Allocator* allocator_;
};

}  // namespace c10_mem
