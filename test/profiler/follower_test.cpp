// Following a trace while it is written.
#include <opmem/detail/follower.h>

#include <fstream>
#include <thread>

#include "profiling.h"

using namespace opmem;
using namespace opmem::testing;

namespace {

void call_and_allocate(int count) {
  for (int i = 0; i < count; ++i) {
    OPMEM_RECORD_FUNCTION("op");
    allocate(64);
  }
}

// What one update takes from files, by the kernel's count.
std::int64_t bytes_read_by(detail::Follower& follower) {
  const auto so_far = [] {
    std::string key;
    std::int64_t bytes = 0;
    REQUIRE(std::ifstream("/proc/thread-self/io") >> key >> bytes);
    return bytes;
  };
  const std::int64_t before = so_far();
  follower.update();
  return so_far() - before;
}

}  // namespace

TEST_CASE("a follower reads only what is new, also once the trace has wrapped") {
  constexpr int kCalls = 10'000;  // About 0.6 MiB of records.
  constexpr int kRounds = 16;
  const TemporaryFolder folder;
  Profiler profiler({.trace = folder / "run.opmem", .max_trace_bytes = 8 * kMiB});
  detail::Follower follower(folder / "run.opmem");
  for (int round = 1; round <= kRounds; ++round) {
    call_and_allocate(kCalls);
    step();
    CHECK(bytes_read_by(follower) < kMiB);
    REQUIRE(follower.report()->totals().allocations == round * kCalls);
    CHECK(follower.steps() == round);
    CHECK(bytes_read_by(follower) < 8192);
    CHECK_FALSE(follower.update());
  }
  CHECK(warning_kinds(*follower.report()) == Texts{"still_running"});

  const std::string stopped = profiler.stop().json();
  CHECK(bytes_read_by(follower) < kMiB);
  CHECK_FALSE(follower.is_running());
  CHECK((follower.report()->json() == stopped));
  CHECK(follower.report()->events().dropped > 0);
}

TEST_CASE("a follower loses nothing when threads write meanwhile, or overtake it") {
  const TemporaryFolder folder;
  Profiler profiler({.trace = folder / "run.opmem", .max_trace_bytes = 8 * kMiB});
  detail::Follower follower(folder / "run.opmem");
  call_and_allocate(10);
  follower.update();
  call_and_allocate(120'000);
  follower.update();
  CHECK(follower.report()->totals().allocations == 120'010);

  std::atomic<int> writing = 3;
  const auto write = [&] {
    call_and_allocate(30'000);
    --writing;
  };
  {
    const std::array<std::jthread, 3> writers = {std::jthread(write), std::jthread(write),
                                                 std::jthread(write)};
    while (writing != 0) {
      follower.update();
      REQUIRE(warning_kinds(*follower.report()) == Texts{"still_running"});
    }
  }
  const std::string stopped = profiler.stop().key_averages().table();
  follower.update();
  CHECK(follower.report()->key_averages().table() == stopped);
  CHECK(follower.report()->totals().allocations == 210'010);
  CHECK(follower.report()->warnings().empty());
}

TEST_CASE("a follower waits for a header, and names a file that is no trace") {
  const TemporaryFolder folder;
  std::ofstream file(folder / "run.opmem");
  detail::Follower follower(folder / "run.opmem");
  CHECK_FALSE(follower.update());
  CHECK_FALSE(follower.report());
  file << "words" << std::flush;
  CHECK_THROWS_AS(follower.update(), Error);
}
