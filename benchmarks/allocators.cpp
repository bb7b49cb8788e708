// What the hook costs an allocator while no profile runs, and a cache hit beside other allocators.
// Exits with 1 if a target is missed.
#include <c10_mem/caching_allocator.h>
#include <c10_mem/cpu_allocator.h>
#include <c10_mem/memory_reporting_info.h>
#include <opmem/opmem.h>

#include <memory_resource>
#include <thread>

#include "ratios.h"

namespace {

using namespace benchmarks;

constexpr int kIterations = 50'000;

template <bool kReports>
void use_malloc(std::size_t size) {
  void* const block = std::malloc(size);
  if (kReports) c10_mem::report_alloc({block, size});
  keep(block);
  if (kReports) c10_mem::report_free({block, size});
  std::free(block);
}

template <class Body>
Candidate timed(const char* name, Body body, double target = 0) {
  return {name, [=] { return time_each(kIterations, body); }, target};
}

std::string title(const char* start, std::size_t size) {
  return start + opmem::format_bytes(static_cast<std::int64_t>(size));
}

bool compare_hook(std::size_t size) {
  return compare(title("with no profile, allocate and free ", size),
                 {timed("malloc", [=] { use_malloc<false>(size); }),
                  timed(
                      "malloc that reports to the hook", [=] { use_malloc<true>(size); }, 1.05)});
}

void compare_caches(std::size_t size) {
  c10_mem::CachingAllocator cache(c10_mem::cpu_allocator());
  std::pmr::synchronized_pool_resource pool({.largest_required_pool_block = size});
  compare(title("a cache hit of ", size),
          {timed("malloc", [=] { use_malloc<false>(size); }),
           timed("std::pmr::synchronized_pool_resource",
                 [&] { pool.deallocate(pool.allocate(size), size); }),
           timed("CachingAllocator", [&] { keep(cache.allocate(size).get()); })});
}

}  // namespace

int main() {                  // NOLINT(bugprone-exception-escape)
  std::thread([] {}).join();  // The C library skips its locks until a process has had two threads.
  compare_caches(std::size_t{4} << 10);
  compare_caches(std::size_t{64} << 20);
  const bool small = compare_hook(64);
  return compare_hook(std::size_t{4} << 10) && small ? 0 : 1;
}
