#include <c10_mem/caching_allocator.h>
#include <c10_mem/cuda_allocator.h>

#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "profiling.h"
#include "test_stream.h"

using namespace c10_mem;

namespace {

// The byte ranges that are in use: by their owner, or by work still queued on another stream.
class Claims {
 public:
  void claim(const DataPtr& block, int users) {
    const auto start = reinterpret_cast<std::uintptr_t>(block.get());
    const std::lock_guard lock(mutex_);
    const auto after = ranges_.lower_bound(start + block.size());
    if (after != ranges_.begin() && std::prev(after)->second.end > start) ++clashes_;
    ranges_[start] = {start + block.size(), users};
  }

  void release(const void* start) {
    const std::lock_guard lock(mutex_);
    const auto key = reinterpret_cast<std::uintptr_t>(start);
    if (--ranges_[key].users == 0) ranges_.erase(key);
  }

  int clashes() const { return clashes_; }

 private:
  struct Claim {
    std::uintptr_t end = 0;
    int users = 0;
  };
  std::mutex mutex_;
  std::map<std::uintptr_t, Claim> ranges_;
  int clashes_ = 0;
};

using Streams = std::array<TestStream, 3>;

void load(unsigned seed, CachingAllocator& cache, const Streams& streams, Claims& claims,
          std::array<DataPtr, 8>& held) {
  std::mt19937 random(seed);
  for (int i = 0; i < 1000; ++i) {
    DataPtr& block = held[random() % held.size()];
    if (block) claims.release(block.get());
    block.reset();

    const std::size_t own = random() % streams.size();
    const std::size_t size = 1 + random() % (random() % 8 == 0 ? 5 * kMiB : 20'000);
    block = cache.allocate({.size = size, .stream = streams[own].get()});
    const bool shared = random() % 4 == 0;
    claims.claim(block, shared ? 2 : 1);
    if (shared) {
      const TestStream& other = streams[(own + 1) % streams.size()];
      other.enqueue([&claims, start = block.get()] {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
        claims.release(start);
      });
      cache.record_stream(block, other.get());
    }
    if (random() % 300 == 0) cache.empty_cache();
  }
}

}  // namespace

TEST_CASE("under random load a cache never overlaps blocks or reuses one early") {
  const unsigned threads = GENERATE(1U, 4U);
  const Device gpu = Device::cuda(0);
  Claims claims;
  const Streams streams;
  CachingAllocator cache(cuda_allocator(), {.limit = 512 * kMiB});
  std::vector<std::array<DataPtr, 8>> held(threads);

  const opmem::Report report = opmem::testing::measure([&] {
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (unsigned i = 0; i < threads; ++i) {
      workers.emplace_back([&, i] { load(i + 1, cache, streams, claims, held[i]); });
    }
  });
  CHECK(claims.clashes() == 0);
  CHECK(report.warnings().empty());

  const auto as_size = [](std::int64_t figure) { return static_cast<std::size_t>(figure); };
  const Statistics statistics = cache.statistics();
  const opmem::Totals totals = report.totals(gpu);
  CHECK(statistics.in_use == as_size(report.live(gpu).bytes));
  CHECK(statistics.allocations == as_size(totals.allocations));
  CHECK(statistics.frees == as_size(totals.frees));
  CHECK(cache.reserved() == as_size(report.live(gpu).reconciliation.reserved));
  // The allocator counts a block just before its report and until just after its free's, so with
  // several threads its peak may include one block in flight on each of the others.
  CHECK(statistics.peak >= as_size(totals.peak));
  CHECK(statistics.peak <= as_size(totals.peak + kMiB * 6 * (threads - 1)));
}
