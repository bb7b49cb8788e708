// These run on the double, and on the real runtime under the label "gpu".
#include <c10_mem/caching_allocator.h>
#include <c10_mem/cuda_allocator.h>

#include <future>

#include "profiling.h"
#include "test_stream.h"

using namespace opmem;
using namespace opmem::testing;
using namespace c10_mem;

namespace {

constexpr Device kGpu = Device::cuda(0);

}  // namespace

TEST_CASE("a tensor moved to CUDA gives the table of PyTorch's own test") {
  CachingAllocator cache(cuda_allocator());
  const Report report = measure([&] {
    DataPtr on_gpu;
    {
      OPMEM_RECORD_FUNCTION("alloc");
      const DataPtr on_cpu = [] {
        OPMEM_RECORD_OPERATOR("aten::empty");
        return allocate(800);
      }();
      OPMEM_RECORD_OPERATOR("aten::empty_strided");
      on_gpu = cache.allocate(800);
    }
    OPMEM_RECORD_FUNCTION("dealloc");
    on_gpu.reset();
  });
  const auto figures = [&](const char* key) {
    const Row found = row(report, key);
    return std::vector{found.cpu_memory_usage, found.self_cpu_memory_usage,
                       found.device_memory_usage, found.self_device_memory_usage};
  };
  using Figures = std::vector<std::int64_t>;
  CHECK(figures("alloc") == Figures{0, -800, 1024, 0});
  CHECK(figures("aten::empty_strided") == Figures{0, 0, 1024, 1024});
  CHECK(figures("dealloc") == Figures{0, 0, -1024, -1024});
}

TEST_CASE("pinned memory counts on the CPU") {
  CHECK_THAT(measure([] { *static_cast<char*>(pinned_allocator().allocate(4096).get()) = 1; }),
             Allocates(4096) && Frees(4096) && Allocates(0).on(kGpu));
}

TEST_CASE("a full device is out of memory, and leaves no error for the framework to find") {
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE(cudaMemGetInfo(&free, &total) == cudaSuccess);
  CachingAllocator cache(cuda_allocator());
  cache.allocate(free / 10 * 6);
  Profiler profiler;
  const DataPtr after_release = cache.allocate(free / 10 * 7);
  CHECK_THROWS_AS(cache.allocate(free / 10 * 6), OutOfMemory);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(profiler.stop().out_of_memory().size() == 1);
}

TEST_CASE("a device that does not exist is a clear error") {
  CHECK_THROWS_WITH(cuda_allocator(200).allocate(1), containing("no such CUDA device"));
  CHECK(cuda_allocator().allocate(1));
}

TEST_CASE("a block that another stream uses is not reused until that stream is done") {
  CachingAllocator cache(GENERATE(false, true) ? pinned_allocator() : cuda_allocator());
  const TestStream other;
  DataPtr block = cache.allocate(512);
  const void* const shared = block.get();
  std::promise<void> finish;
  other.enqueue([done = finish.get_future().share()] { done.wait(); });
  cache.record_stream(block, other.get());
  block.reset();

  CHECK(cache.allocate(512).get() != shared);
  finish.set_value();
  other.synchronize();
  CHECK(cache.allocate(512).get() == shared);
}

TEST_CASE("a tagged matrix product and its gradients give exact CSV rows") {
  CachingAllocator cache(cuda_allocator());
  Profiler profiler;
  std::vector<DataPtr> blocks;
  const auto matrix = [&](const char* name, std::size_t rows, std::size_t columns) {
    name_block(blocks.emplace_back(cache.allocate(rows * columns * sizeof(float))), {name});
  };
  const Tag product("dot");
  matrix("a", 100, 30);
  matrix("b", 30, 50);
  matrix("out", 100, 50);
  const Tag backward("backward", {.role = Role::kGradient});
  matrix("a", 100, 30);
  matrix("b", 30, 50);

  const TemporaryFolder folder;
  const Report report = profiler.stop();
  report.export_to(folder / "gpu.csv");
  std::string expected = R"("Attribute Name","Requested Size","Device","Actual Size","Reuse?"
"dot:a","12000","0","12288","0"
"dot:b","6000","0","6144","1"
"dot:backward:a","12000","0","12288","1"
"dot:backward:b","6000","0","6144","1"
"dot:out","20000","0","20480","1"
)";
  const Reconciliation lines = report.live(kGpu).reconciliation;
  CHECK(lines.requested == 56'000);
  CHECK(lines.allocated == 57'344);
  CHECK(lines.allocated + lines.cached == 2 * kMiB);
  if (lines.system) {  // In a container, NVML may not know our pid.
    CHECK(lines.reserved + lines.untracked.value() == *lines.system);
    const std::string rest = std::to_string(*lines.system - lines.allocated);
    expected += R"("nvml_amend",")" + rest + R"(","0",")" + rest + "\",\"0\"\n";
  }
  CHECK(read_file(folder / "gpu.csv") == expected);
}
