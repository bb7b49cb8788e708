// A cache hit beside malloc and the standard pool, and what a profile adds to scopes and blocks.
// The candidates take turns, and each figure is a median with the range of its middle half.
#include <c10_mem/caching_allocator.h>
#include <c10_mem/cpu_allocator.h>
#include <c10_mem/memory_reporting_info.h>
#include <fmt/core.h>
#include <opmem/opmem.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory_resource>
#include <thread>

namespace {

constexpr int kRounds = 15;
constexpr int kIterations = 50'000;

struct Candidate {
  std::string name;
  std::function<double()> measure;  // Nanoseconds for one iteration.
};

void keep(void* pointer) { asm volatile("" : : "r"(pointer) : "memory"); }

template <class Body>
double time_each(Body body) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kIterations; ++i) body();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
             .count() /
         kIterations;
}

// Prints each candidate's time, and its ratio to the first's in the same round.
void compare(const std::string& title, const std::vector<Candidate>& candidates) {
  std::vector<std::vector<double>> times(candidates.size());
  std::vector<std::vector<double>> ratios(candidates.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      times[i].push_back(candidates[i].measure());
      ratios[i].push_back(times[i].back() / times[0].back());
    }
  }
  fmt::print("{}\n", title);
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    std::sort(times[i].begin(), times[i].end());
    std::sort(ratios[i].begin(), ratios[i].end());
    fmt::print("  {:<44} {:7.1f} ns {:6.2f}x ({:.2f} to {:.2f})\n", candidates[i].name,
               times[i][kRounds / 2], ratios[i][kRounds / 2], ratios[i][kRounds / 4],
               ratios[i][kRounds * 3 / 4]);
  }
}

void compare_allocators(std::size_t size) {
  c10_mem::CachingAllocator cache(c10_mem::cpu_allocator());
  std::pmr::synchronized_pool_resource pool({.largest_required_pool_block = size});
  const auto with_malloc = [&] {
    void* const block = std::malloc(size);
    keep(block);
    std::free(block);
  };
  const auto with_pool = [&] { pool.deallocate(pool.allocate(size), size); };
  const auto with_cache = [&] { keep(cache.allocate(size).get()); };
  compare(fmt::format("allocate and free {}", opmem::format_bytes(static_cast<std::int64_t>(size))),
          {{"malloc", [&] { return time_each(with_malloc); }},
           {"std::pmr::synchronized_pool_resource", [&] { return time_each(with_pool); }},
           {"CachingAllocator, a cache hit", [&] { return time_each(with_cache); }}});
}

void compare_recording() {
  const auto block = [] {
    static int place;
    c10_mem::report_alloc({&place, 64});
    c10_mem::report_free({&place, 64});
  };
  const auto scope = [] { OPMEM_RECORD_FUNCTION("scope"); };
  const auto profiled = [](auto body) {
    const opmem::Profiler profiler;
    return time_each(body);
  };
  compare("recording, with its replay",
          {{"reading the system clock twice",
            [] { return 2 * time_each(std::chrono::steady_clock::now); }},
           {"a scope, with no profile", [&] { return time_each(scope); }},
           {"an alloc and a free report, with no profile", [&] { return time_each(block); }},
           {"a scope", [&] { return profiled(scope); }},
           {"an alloc and a free report", [&] { return profiled(block); }}});
}

}  // namespace

int main() {                  // NOLINT(bugprone-exception-escape)
  std::thread([] {}).join();  // The C library skips its locks until a process has had two threads.
  for (const std::size_t size : {std::size_t{4} << 10, std::size_t{64} << 20})
    compare_allocators(size);
  compare_recording();
}
