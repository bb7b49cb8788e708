// 100 million events on two threads into a 64 MiB trace. Exits with 1 unless the figures are exact
// and the process's memory stays flat. The trace, at the path given, is left for other checks.
#include <c10_mem/cpu_allocator.h>
#include <fmt/core.h>
#include <opmem/opmem.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <thread>

namespace {

constexpr std::int64_t kMiB = 1 << 20;
constexpr std::int64_t kEvents = 100'000'000;
constexpr int kStages = 10;
constexpr int kThreads = 2;
constexpr std::int64_t kCalls = kEvents / 4;  // A begin, an alloc, a free and an end.
constexpr std::int64_t kSpike = 3 * kMiB;

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

template <class Body>
double seconds(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void run_stage() {
  std::array<std::jthread, kThreads> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (std::int64_t i = 0; i < kCalls / kStages / kThreads; ++i) {
        OPMEM_RECORD_FUNCTION("op", {{i % 8, 16}});
        c10_mem::cpu_allocator().allocate(64);
      }
    });
  }
}

bool is_exact(const opmem::Report& report) {
  return report.warnings().empty() && report.key_averages().find("op")->count == kCalls &&
         report.totals().allocated == kCalls * 64 + kSpike && report.totals().net == 0 &&
         report.peak().bytes == kSpike;
}

std::int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

// The timelines hold the millions of events that are left, and the page the whole run.
bool exports_stay_small(const opmem::Report& report, const std::string& page) {
  const std::int64_t before = peak_resident_bytes();
  for (const char* format : {"chrome", "snapshot", "pprof", "json"}) {
    report.export_to("/dev/null", {format});
  }
  report.export_to(page);
  const std::int64_t added = peak_resident_bytes() - before;
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(page));
  fmt::print("exports add {} to the peak RSS; the page takes {}\n", opmem::format_bytes(added),
             opmem::format_bytes(size));
  return added <= 16 * kMiB && size <= 10 * kMiB;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 2) {
    fmt::print(stderr, "usage: long_run_benchmark NEW_TRACE\n");
    return 2;
  }
  const std::int64_t before = resident_bytes();
  opmem::Profiler profiler({.record_shapes = true, .trace = argv[1], .max_trace_bytes = 64 * kMiB});
  std::vector<std::int64_t> added;
  for (int stage = 1; stage <= kStages; ++stage) {
    const double recording = seconds(run_stage);
    if (stage == 1)
      c10_mem::cpu_allocator().allocate(kSpike);  // Long gone from the trace by the end.
    const double table = seconds([&] { profiler.report().key_averages().table(); });
    added.push_back(resident_bytes() - before);
    fmt::print("{:>3} million events: {:.0f} ns each, {} added, table in {:.1f} ms\n", stage * 10,
               recording * 1e9 * kStages / kEvents, opmem::format_bytes(added.back()), table * 1e3);
  }
  const bool exact = is_exact(profiler.stop()) && is_exact(opmem::load(argv[1]));
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(argv[1]));
  const bool flat = added.back() <= added.front() + 4 * kMiB && size <= 64 * kMiB;
  fmt::print("trace {}; figures {}; memory {}\n", opmem::format_bytes(size),
             exact ? "exact" : "WRONG", flat ? "flat" : "NOT FLAT");
  const bool small = exports_stay_small(profiler.stop(), std::string(argv[1]) + ".html");
  return exact && flat && small ? 0 : 1;
}
