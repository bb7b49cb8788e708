#pragma once

#include <c10_mem/allocation.h>
#include <c10_mem/api.h>
#include <c10_mem/device.h>

#include <utility>

namespace c10_mem {

class Allocator;

/// Owns one block, and gives it back to its allocator, which must outlive it.
class C10_MEM_API DataPtr {
 public:
  DataPtr() = default;
  DataPtr(DataPtr&& other) noexcept { swap(other); }
  DataPtr& operator=(DataPtr&& other) noexcept {
    DataPtr(std::move(other)).swap(*this);
    return *this;
  }
  ~DataPtr() {
    if (*this) reset();
  }

  /// Frees the block now, if there is one.
  void reset() noexcept;

  explicit operator bool() const noexcept { return allocation_.address != nullptr; }
  void* get() const noexcept { return allocation_.address; }
  std::size_t size() const noexcept { return allocation_.size; }
  std::size_t requested_size() const noexcept { return allocation_.request.size; }
  Device device() const noexcept;

 private:
  friend class Allocator;

  DataPtr(Allocator& allocator, const Allocation& allocation)
      : allocator_(&allocator), allocation_(allocation) {}

  void swap(DataPtr& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(allocation_, other.allocation_);
  }

  Allocator* allocator_ = nullptr;
  Allocation allocation_;
};

}  // namespace c10_mem
