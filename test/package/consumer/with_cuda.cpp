// Links the CUDA allocators. Without a driver they refuse, and the program goes on.
#include <c10_mem/cuda_allocator.h>

#include <cstdio>

int main() {  // NOLINT(bugprone-exception-escape)
  try {
    return c10_mem::cuda_allocator(0).allocate(512).size() == 512 ? 0 : 1;
  } catch (const c10_mem::CudaError& error) {
    std::puts(error.what());
    return 0;
  }
}
