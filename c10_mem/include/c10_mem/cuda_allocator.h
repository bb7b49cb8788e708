// Allocators over the CUDA runtime, in the target opmem::cuda. They touch the runtime only when
// they are first asked for memory, and throw CudaError if there is no driver or no such device.
#pragma once

#include <c10_mem/allocator.h>

namespace c10_mem {

/// A failure of the CUDA runtime other than running out of memory.
class C10_MEM_API CudaError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// cudaMalloc and cudaFree on one device. Both are slow: put a CachingAllocator over it.
/// It is never destroyed, and leaves the thread's current device as it was.
C10_MEM_API Allocator& cuda_allocator(int index = 0);

/// Page-locked host memory that every device can use. Its blocks count on the CPU.
C10_MEM_API Allocator& pinned_allocator();

}  // namespace c10_mem
