// Millions of live blocks, and scopes that are thousands deep. Times are this thread's CPU time.
#include <c10_mem/memory_reporting_info.h>
#include <opmem/opmem.h>

#include <bit>
#include <ctime>

#include "ratios.h"

namespace {

double milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e3 + static_cast<double>(now.tv_nsec) / 1e6;
}

void* address_of(std::size_t block) { return std::bit_cast<void*>((block + 1) * 64); }

struct Churn {
  double nanoseconds = 0;  // For an allocation and a free.
  double longest_pause = 0;
};

// Fills a profile with blocks, and then replaces the oldest again and again.
Churn churn(std::size_t live) {
  constexpr std::size_t kTurns = 6'000'000;
  constexpr std::size_t kBetweenLooks = 500;
  const opmem::Profiler profiler;
  Churn result;
  double filled = 0;
  double last = milliseconds();
  for (std::size_t block = 0; block < live + kTurns; ++block) {
    if (block == live) filled = milliseconds();
    if (block >= live) c10_mem::report_free({.address = address_of(block - live), .size = 64});
    c10_mem::report_alloc({.address = address_of(block), .size = 64});
    if (block % kBetweenLooks != 0) continue;
    const double now = milliseconds();
    result.longest_pause = std::max(result.longest_pause, now - std::exchange(last, now));
  }
  result.nanoseconds = (milliseconds() - filled) * 1e6 / kTurns;
  return result;
}

// With a block in each scope.
double peak_milliseconds(std::size_t depth) {
  opmem::Profiler profiler;
  std::vector<std::unique_ptr<opmem::RecordFunction>> scopes;
  for (std::size_t level = 0; level < depth; ++level) {
    scopes.push_back(std::make_unique<opmem::RecordFunction>("level"));
    c10_mem::report_alloc({.address = address_of(level), .size = 64});
  }
  while (!scopes.empty()) scopes.pop_back();
  const opmem::Report report = profiler.stop();
  const double start = milliseconds();
  benchmarks::keep(report.peak().blocks.data());
  return milliseconds() - start;
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  constexpr double kMostSlowdown = 3;
  std::vector<double> times;
  for (const std::size_t live : {100'000, 1'000'000, 3'000'000}) {
    const auto [nanoseconds, longest_pause] = churn(live);
    times.push_back(nanoseconds);
    fmt::print(
        "{:>7} live blocks: an alloc and a free {:.0f} ns, {:.2f}x; longest pause {:.0f} ms\n",
        live, nanoseconds, nanoseconds / times.front(), longest_pause);
  }
  for (const std::size_t depth : {1'000, 10'000})
    fmt::print("{:>7} scopes deep: peak() {:.0f} ms\n", depth, peak_milliseconds(depth));
  return times.back() / times.front() <= kMostSlowdown ? 0 : 1;
}
