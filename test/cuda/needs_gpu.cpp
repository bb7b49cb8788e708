// Runs a test program if there is a GPU. If not, checks how the allocator says so, and skips.
#include <c10_mem/cuda_allocator.h>
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <cstdio>

int main(int /*argc*/, char** argv) {  // NOLINT(bugprone-exception-escape)
  constexpr int kSkipped = 77;
  int devices = 0;
  if (cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0) return execv(argv[1], argv + 1);
  try {
    c10_mem::cuda_allocator().allocate(1);
  } catch (const c10_mem::CudaError& error) {
    std::printf("Skipped, as there is no GPU: %s\n", error.what());
    return kSkipped;
  }
  return 1;
}
