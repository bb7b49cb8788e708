// Skips the tests on the real runtime where there is no GPU, after checking how that is reported.
#include <c10_mem/cuda_allocator.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>

#define CATCH_CONFIG_EXTERNAL_INTERFACES
#include "catch.h"

#if __has_include(<catch2/catch_all.hpp>)
using ListenerBase = Catch::EventListenerBase;
#else
using ListenerBase = Catch::TestEventListenerBase;
#endif

namespace {

struct NeedsGpu : ListenerBase {
  using ListenerBase::ListenerBase;

  void testRunStarting(const Catch::TestRunInfo& info) override {
    constexpr int kSkipped = 77;
    int devices = 0;
    if (cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0) {
      return ListenerBase::testRunStarting(info);
    }
    try {
      c10_mem::cuda_allocator().allocate(1);
    } catch (const c10_mem::CudaError& error) {
      std::printf("Skipped, as there is no GPU: %s\n", error.what());
      std::exit(kSkipped);
    }
    std::exit(EXIT_FAILURE);
  }
};

}  // namespace

CATCH_REGISTER_LISTENER(NeedsGpu)
