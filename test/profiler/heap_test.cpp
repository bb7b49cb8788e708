// Heap blocks, reported as the preloaded library would, beside the tensors that lie in them.
#include <c10_mem/caching_allocator.h>
#include <c10_mem/detail/heap.h>
#include <c10_mem/wrapped_allocator.h>

#include <random>

#include "profile/session.h"
#include "profiling.h"

namespace {

using c10_mem::detail::HeapEvent;

void heap_alloc(const void* block, std::size_t size) {
  if (c10_mem::detail::unreported != c10_mem::detail::Unreported::kNothing) return;
  dispatch(HeapEvent{HeapEvent::Kind::kAlloc, block, size});
}

void heap_free(const void* block) { dispatch(HeapEvent{HeapEvent::Kind::kFree, block}); }

struct HeapProfile {
  opmem::profile::Session session{opmem::profile::checked({}), 0};
};

}  // namespace

TEST_CASE("the segments of a cache over malloc are no heap blocks") {
  c10_mem::WrappedAllocator upstream(
      c10_mem::kCPU,
      [](const c10_mem::Request& request) {
        void* const block = std::aligned_alloc(4096, request.size);
        heap_alloc(block, request.size);
        return block;
      },
      [](void* block, std::size_t /*size*/) {
        heap_free(block);
        std::free(block);
      });
  c10_mem::CachingAllocator cache(upstream);
  HeapProfile profile;
  cache.allocate(512);
  const opmem::Report report = profile.session.stop();
  CHECK(report.totals().allocated == 512);
  CHECK(report.peak().by("source") == opmem::Breakdown{{"observed", 512}});
}

TEST_CASE("only a profile that asks for heap blocks gets them") {
  HeapProfile profile;
  opmem::Profiler other;
  heap_alloc(address(4096), 100);
  CHECK(other.stop().totals().allocated == 0);
  CHECK(profile.session.stop().totals().allocated == 100);
}

TEST_CASE("with random tensors in random arenas, each byte counts once") {
  constexpr std::size_t kArenas = 4;
  constexpr std::size_t kArenaSize = 64;
  enum Byte : char { kUnused, kHeap, kTensor };
  for (unsigned seed = 0; seed < 50; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random(seed);
    std::array<std::array<Byte, kArenaSize>, kArenas> bytes = {};
    std::array<bool, kArenas> is_open = {};
    std::array<Byte*, kArenas> tensors = {};  // At most one in each arena.
    std::int64_t peak = 0;
    std::int64_t live = 0;

    HeapProfile profile;
    opmem::RecordFunction all("all");
    for (int step = 0; step < 200; ++step) {
      const opmem::RecordFunction scope(random() % 2 == 0 ? "one" : "other");
      const std::size_t i = random() % kArenas;
      auto& arena = bytes[i];
      if (!is_open[i]) {
        heap_alloc(arena.data(), kArenaSize);
        arena.fill(kHeap);
        is_open[i] = true;
      } else if (tensors[i] != nullptr) {
        c10_mem::report_free({std::exchange(tensors[i], nullptr)});
        std::replace(arena.begin(), arena.end(), kTensor, kUnused);
      } else if (random() % 4 == 0) {
        heap_free(arena.data());
        arena.fill(kUnused);
        is_open[i] = false;
      } else {
        const std::size_t start = random() % kArenaSize;
        const std::size_t size = 1 + random() % (kArenaSize - start);
        c10_mem::report_alloc({tensors[i] = &arena[start], size});
        std::fill_n(tensors[i], size, kTensor);
      }
      live = kArenas * kArenaSize;
      for (const auto& each : bytes) live -= std::count(each.begin(), each.end(), kUnused);
      peak = std::max(peak, live);
    }
    all.end();

    const opmem::Report report = profile.session.stop();
    CHECK(report.live().bytes == live);
    CHECK(report.totals().net == live);
    CHECK(report.totals().peak == peak);
    CHECK(report.peak().bytes == peak);
    CHECK(row(report, "all").cpu_memory_usage == live);
    CHECK(row(report, "all").cpu_memory_peak == peak);
    CHECK(warning_kinds(report).empty());
  }
}
