#include <c10_mem/caching_allocator.h>
#include <c10_mem/cpu_allocator.h>

#include "catch.h"
#include "listener.h"

using namespace c10_mem;

TEST_CASE("a cache rounds to 512 bytes, and reports sizes, reuse and segments") {
  Listener listener;
  const ThreadHookGuard guard(listener);
  {
    CachingAllocator cache(cpu_allocator());
    DataPtr block = cache.allocate(800);
    CHECK(block.size() == 1024);
    CHECK(listener.last_alloc.requested == 800);
    CHECK_FALSE(listener.last_alloc.reused);
    const void* const first_address = block.get();
    block.reset();
    CHECK(cache.allocate(1).get() == first_address);
    CHECK(listener.last_alloc.reused);
  }
  CHECK(listener.changes == Changes{1024, -1024, 512, -512});  // The upstream reports no block.
  CHECK(listener.segments == Changes{2 * kMiB, -2 * kMiB});
}

TEST_CASE("freed neighbours merge, and a large block splits") {
  CachingAllocator cache(cpu_allocator());
  void* const start = cache.allocate(12 * kMiB).get();
  std::array parts = {cache.allocate(4 * kMiB), cache.allocate(4 * kMiB), cache.allocate(4 * kMiB)};
  CHECK(parts[2].get() == static_cast<char*>(start) + 8 * kMiB);
  for (const int i : {0, 2, 1}) parts[i].reset();
  CHECK(cache.allocate(12 * kMiB).get() == start);
  CHECK(cache.reserved() == 12 * kMiB);
}

TEST_CASE("empty_cache releases only segments that are wholly free") {
  CachingAllocator cache(cpu_allocator());
  const DataPtr kept = cache.allocate(100);
  cache.allocate(8 * kMiB);
  CHECK(cache.reserved() == 10 * kMiB);
  cache.empty_cache();
  CHECK(cache.reserved() == 2 * kMiB);
}

TEST_CASE("at its limit a cache releases and retries before it fails") {
  Listener listener;
  const ThreadHookGuard guard(listener);
  CachingAllocator cache(cpu_allocator(), {.limit = 9 * kMiB});
  cache.allocate(4 * kMiB);
  const DataPtr large = cache.allocate(8 * kMiB);
  const DataPtr last = cache.allocate(kMiB);  // Too little room for a whole segment.
  CHECK(listener.failures.empty());
  CHECK_THROWS_AS(cache.allocate(1), OutOfMemory);
  CHECK(listener.failures == Changes{1});
  CHECK(listener.segments == Changes{4 * kMiB, -4 * kMiB, 8 * kMiB, kMiB});
}

TEST_CASE("a freed block serves only the stream that it was allocated for") {
  CachingAllocator cache(cpu_allocator());
  int other_stream = 0;
  const void* const first = cache.allocate(512).get();
  CHECK(cache.allocate({.size = 512, .stream = &other_stream}).get() != first);
  CHECK(cache.allocate(512).get() == first);
}

TEST_CASE("a cache honours an alignment above its rounding") {
  CachingAllocator cache(cpu_allocator());
  const DataPtr first = cache.allocate(512);
  const DataPtr aligned = cache.allocate({.size = 512, .alignment = 8192});
  CHECK(reinterpret_cast<std::uintptr_t>(aligned.get()) % 8192 == 0);
}

TEST_CASE("record_stream refuses another allocator's block") {
  CachingAllocator cache(cpu_allocator());
  CHECK_THROWS_WITH(cache.record_stream(cpu_allocator().allocate(8), nullptr),
                    containing("another allocator"));
}
