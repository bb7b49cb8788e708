// Memory for a walk's large tables.
#pragma once

#include <sys/mman.h>

#include <new>
#include <vector>

namespace opmem::walk {

/// Maps pages directly, so that a walk leaves the program's malloc heap unchanged.
template <class T>
struct PageAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  PageAllocator() = default;
  template <class Other>
  explicit PageAllocator(const PageAllocator<Other>& /*other*/) {}

  static constexpr std::size_t kSize = sizeof(T);  // NOLINT(bugprone-sizeof-expression)

  T* allocate(std::size_t count) {
    void* const pages =
        mmap(nullptr, count * kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    return static_cast<T*>(pages);
  }
  void deallocate(T* pages, std::size_t count) { munmap(pages, count * kSize); }
  bool operator==(const PageAllocator&) const = default;
};

template <class T>
using Table = std::vector<T, PageAllocator<T>>;

}  // namespace opmem::walk
