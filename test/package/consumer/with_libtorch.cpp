// A libtorch program with the adapter built through CMake. It prints its profile as JSON.
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <opmem/opmem.h>
#include <opmem/torch.h>

#include <iostream>
#include <thread>

namespace {

at::Tensor on_gpu(std::int64_t bytes) {
  return at::empty({bytes}, at::device(at::kCUDA).dtype(at::kByte));
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  opmem::attach_torch();
  opmem::Profiler profiler;

  const at::Tensor first = on_gpu(512);  // CUDA starts after the profile did.
  const at::Tensor ones = at::ones({25});
  at::Tensor kept;
  std::thread([&] {
    OPMEM_RECORD_FUNCTION("worker");
    kept = on_gpu(800);
    on_gpu(5000);
    try {
      on_gpu(std::int64_t{1} << 40);
    } catch (const c10::OutOfMemoryError& error) {
      std::cerr << error.what_without_backtrace();
    }
  }).join();

  std::cout << profiler.stop().json();
}
