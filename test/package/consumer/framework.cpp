// A Python extension that allocates through its own wrapped allocators.
#include <c10_mem/wrapped_allocator.h>
#include <opmem/opmem.h>
#include <pybind11/pybind11.h>
#include <sys/mman.h>

#include <cstdlib>
#include <map>

namespace {

using c10_mem::Request;
using c10_mem::WrappedAllocator;

void* map(std::size_t size, int sharing) {
  void* const pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

void* map_huge(const Request& request) {
  void* const pages = map(request.size, MAP_PRIVATE);
  if (pages != nullptr) madvise(pages, request.size, MADV_HUGEPAGE);
  return pages;
}

c10_mem::Allocator& allocator_named(const std::string& name) {
  const auto obtain = [](const Request& request) { return std::malloc(request.size); };
  const auto release = [](void* address, std::size_t) { std::free(address); };
  static const std::map<std::string, c10_mem::Allocator*> allocators = {
      {"malloc", new WrappedAllocator(c10_mem::kCPU, obtain, release)},
      {"device",
       new WrappedAllocator(c10_mem::Device::cuda(1), obtain, release)},  // The GPU's double.
      {"shared",
       new WrappedAllocator(
           c10_mem::kCPU, [](const Request& r) { return map(r.size, MAP_SHARED); }, munmap)},
      {"huge", new WrappedAllocator(c10_mem::kCPU, map_huge, munmap)},
  };
  return *allocators.at(name);
}

}  // namespace

PYBIND11_MODULE(framework, module) {
  const pybind11::class_<c10_mem::DataPtr> tensor(module, "Tensor");
  module.def("empty", [](const std::string& allocator, std::size_t size) {
    OPMEM_RECORD_OPERATOR("framework::" + allocator, {{size}});
    return allocator_named(allocator).allocate(size);
  });
}
