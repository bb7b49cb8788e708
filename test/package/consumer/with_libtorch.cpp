// A libtorch program with the adapter built through CMake. It prints its profile as JSON.
//
// A double stands in for the CUDA caching allocator, and makes the real one's calls in its order.
#include <ATen/ops/ones.h>
#include <opmem/opmem.h>
#include <opmem/torch.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <iostream>
#include <thread>

namespace {

namespace cuda_allocator = c10::cuda::CUDACachingAllocator;

template <class Entry>
Entry entry_type_of(const std::function<void(const Entry&)>&);

class AllocatorDouble : public torch::cuda::CUDAPluggableAllocator::CUDAPluggableAllocator {
 public:
  using Entry = decltype(entry_type_of(cuda_allocator::AllocatorTraceTracker()));
  static constexpr std::size_t kBase = 0x7000'0000'0000;
  static constexpr std::size_t kSegment = 2 << 20;

  AllocatorDouble() : CUDAPluggableAllocator({}, {}) {}

  bool initialized() override { return started; }
  bool isEnabled() const override { return true; }
  std::string name() override { return "native"; }
  void attachAllocatorTraceTracker(cuda_allocator::AllocatorTraceTracker tracker) override {
    tracker_ = std::move(tracker);
  }

  void segment(Entry::Action action, std::size_t offset) {
    reserved_ += action == Entry::SEGMENT_ALLOC ? kSegment : -kSegment;
    trace(action, offset, kSegment);
  }
  void block(Entry::Action action, std::size_t offset, std::size_t requested) {
    const auto size = static_cast<std::int64_t>((requested + 511) / 512 * 512);
    const std::int64_t change = action == Entry::ALLOC ? size : -size;
    in_use_ += change;
    trace(action, offset, requested);
    c10::reportMemoryUsageToProfiler(std::bit_cast<void*>(kBase + offset), change, in_use_,
                                     reserved_, device_);
  }
  void fail(std::size_t size) {
    trace(Entry::OOM, 0, size);
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(size), in_use_, reserved_, device_);
  }

  bool started = false;

 private:
  void trace(Entry::Action action, std::size_t offset, std::size_t size) const {
    if (tracker_) tracker_(Entry(action, 0, kBase + offset, size, nullptr, {}, 0));
  }

  cuda_allocator::AllocatorTraceTracker tracker_;
  c10::Device device_{c10::DeviceType::CUDA, 0};
  std::size_t in_use_ = 0;
  std::size_t reserved_ = 0;
};

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  using Entry = AllocatorDouble::Entry;
  AllocatorDouble gpu;
  auto* const real = cuda_allocator::allocator.exchange(&gpu);
  opmem::attach_torch();
  opmem::Profiler profiler;

  gpu.started = true;  // After the profile did.
  gpu.segment(Entry::SEGMENT_ALLOC, 0);
  gpu.block(Entry::ALLOC, 0, 512);
  const at::Tensor ones = at::ones({25});
  std::thread([&] {
    OPMEM_RECORD_FUNCTION("worker");
    gpu.block(Entry::ALLOC, 512, 800);
    gpu.segment(Entry::SEGMENT_ALLOC, AllocatorDouble::kSegment);
    gpu.block(Entry::ALLOC, AllocatorDouble::kSegment, 5000);
    gpu.block(Entry::FREE_REQUESTED, AllocatorDouble::kSegment, 5000);
    gpu.fail(3 << 20);
    gpu.segment(Entry::SEGMENT_FREE, AllocatorDouble::kSegment);
  }).join();

  std::cout << profiler.stop().json();
  cuda_allocator::allocator = real;
}
