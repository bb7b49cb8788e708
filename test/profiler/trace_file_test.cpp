// Trace files: kills, damage, full disks and forks.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <random>
#include <thread>

#include "profiling.h"
#include "query/report_data.h"
#include "replay/checkpoint.h"
#include "trace_bytes.h"

using namespace opmem;
using namespace opmem::testing;
namespace fs = std::filesystem;

namespace {

void churn(int count) {
  for (int i = 0; i < count; ++i) {
    OPMEM_RECORD_FUNCTION("op");
    allocate(64);
  }
}

void write_small_trace(const fs::path& path) {
  const Profiler profiler({.record_shapes = true, .trace = path});
  OPMEM_RECORD_FUNCTION("outer", {{2, 3}});
  c10_mem::report_alloc({address(0x100), 1000});
  churn(3);
  std::thread(churn, 2).join();
}

// Runs `body` in a child, and returns its pid. It exits with 0 if `body` returns true.
template <class Body>
pid_t in_child(Body body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  return child;
}

int wait_for(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

// Whether a file gives the right figures, a warning, or a clear error.
bool is_honest(const fs::path& path, const std::string& right_table) {
  try {
    const Report report = load(path);
    report.events();
    return !report.warnings().empty() || report.key_averages({true}).table() == right_table;
  } catch (const Error& error) {
    return std::string_view(error.what()).starts_with("cannot read");
  }
}

// Each thread had finished this many calls, each with a block of 64 bytes, and may be in another.
void check_killed(const Report& report, const std::array<std::int64_t, 3>& returned) {
  const Rows rows = report.key_averages();
  CAPTURE(rows.table());
  REQUIRE(warning_kinds(report).at(0) == "no_stop_record");
  for (std::size_t i = 0; i < returned.size(); ++i) {
    const Row* const counted = rows.find("thread" + std::to_string(i));
    const std::int64_t ahead =
        (counted != nullptr ? counted->cpu_memory_freed / 64 : 0) - returned[i];
    REQUIRE((ahead == 0 || ahead == 1));
  }
}

// The offsets of every byte that carries information, and of a few that do not.
std::vector<std::size_t> telling_offsets(const std::string& bytes) {
  std::vector<std::size_t> offsets;
  for (std::size_t start = 0; start < bytes.size(); start += trace::kChunkBytes) {
    const std::size_t end = bytes.find_last_not_of('\0', start + trace::kChunkBytes - 1) + 24;
    for (std::size_t offset = start; offset < end; ++offset) offsets.push_back(offset);
    offsets.push_back(start + trace::kChunkBytes - 1);
  }
  return offsets;
}

}  // namespace

TEST_CASE("a trace answers as its profile does, while it runs and after") {
  const TemporaryFolder folder;
  Profiler profiler({.record_shapes = true, .trace = folder / "run.opmem"});
  const c10_mem::DataPtr held = allocate(100);
  churn(5000);
  CHECK_THAT(load(folder / "run.opmem"), Allocates(100 + 64 * 5000) && PeaksAt(164));
  CHECK(warning_kinds(load(folder / "run.opmem")) == Texts{"still_running"});
  const std::string stopped = profiler.stop().json();
  CHECK((load(folder / "run.opmem").json() == stopped));
  CHECK(load(folder / "run.opmem").events().size() == 5000);
}

TEST_CASE("a trace can be read while its chunks are being reused") {
  const TemporaryFolder folder;
  const Profiler profiler({.trace = folder / "run.opmem", .max_trace_bytes = 8 * kMiB});
  std::atomic<bool> done = false;
  std::jthread writer([&] {
    churn(200'000);
    done = true;
  });
  do {
    const Report report = load(folder / "run.opmem");
    REQUIRE(warning_kinds(report) == Texts{"still_running"});
    REQUIRE(report.totals().peak <= 64);
  } while (!done);
}

TEST_CASE("after SIGKILL at any moment the trace opens with every event that had returned",
          "[kills]") {
  constexpr int kThreads = 3;
  using Counters = std::array<std::atomic<std::int64_t>, kThreads>;
  const TemporaryFolder folder;
  const fs::path path = folder / "killed.opmem";
  void* const shared =
      mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  std::mt19937 random(5);
  int past_the_limit = 0;

  for (int attempt = 0; attempt < 100; ++attempt) {
    Counters& returned = *new (shared) Counters{};
    fs::remove(path);
    const pid_t child = in_child([&] {
      const Profiler profiler({.trace = path, .max_trace_bytes = 8 * kMiB});
      std::vector<std::jthread> threads;
      threads.reserve(kThreads);
      for (int i = 0; i < kThreads; ++i) {
        threads.emplace_back([&, i] {
          for (const std::string name = "thread" + std::to_string(i);; ++returned[i]) {
            const RecordFunction scope(name);
            allocate(64);
          }
        });
      }
      return true;
    });
    const auto moment = static_cast<std::int64_t>(1 + random() % 150'000);
    while (returned[0] + returned[1] + returned[2] < moment) usleep(random() % 300);
    kill(child, SIGKILL);
    REQUIRE(WIFSIGNALED(wait_for(child)));

    const Report report = load(path);
    CAPTURE(attempt);
    check_killed(report, {returned[0], returned[1], returned[2]});
    REQUIRE(fs::file_size(path) <= 8 * kMiB);
    past_the_limit += report.data().trace.checkpoint->empty() ? 0 : 1;
  }
  CHECK(past_the_limit > 10);
  munmap(shared, sizeof(Counters));
}

TEST_CASE("so does a trace of format 1, whose name has the calls that had returned") {
  int files = 0;
  for (const fs::path& path :
       fs::directory_iterator(fs::path(OPMEM_OLD_TRACES) / "version-1/kills")) {
    std::array<std::int64_t, 3> returned = {};
    char dash = 0;
    std::istringstream(path.filename()) >> returned[0] >> dash >> returned[1] >> dash >>
        returned[2];
    check_killed(load(path), returned);
    ++files;
  }
  CHECK(files == 6);
}

TEST_CASE("a trace cut at any byte, or with any byte changed, is never misread") {
  const TemporaryFolder folder;
  const fs::path path = folder / "run.opmem";
  GENERATE(1, 2) == 1 ? copy_old_trace("version-1.opmem.gz", path) : write_small_trace(path);
  const std::string table = load(path).key_averages({true}).table();
  const std::string bytes = read_file(path);
  std::vector<std::size_t> offsets = telling_offsets(bytes);

  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  const auto put = [&](std::size_t offset, int byte) {
    file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte)).flush();
  };
  for (const std::size_t offset : offsets) {
    for (const int flipped : {0x01, 0xFF}) {
      put(offset, bytes[offset] ^ flipped);
      if (!is_honest(path, table)) FAIL("byte " << offset << " ^ " << flipped);
    }
    put(offset, bytes[offset]);
  }
  REQUIRE(load(path).warnings().empty());
  for (; !offsets.empty(); offsets.pop_back()) {
    fs::resize_file(path, offsets.back());
    if (!is_honest(path, table)) FAIL("cut at " << offsets.back());
  }
}

TEST_CASE("damage to a trace that has checkpoints is never misread") {
  const TemporaryFolder folder;
  const fs::path path = folder / "run.opmem";
  if (GENERATE(1, 2) == 1) {
    copy_old_trace("version-1/pools-past-limit.opmem.gz", path);
  } else {
    const Profiler profiler({.trace = path, .max_trace_bytes = 8 * kMiB});
    churn(80'000);
  }
  const std::string table = load(path).key_averages({true}).table();
  const std::string bytes = read_file(path);
  std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
  std::mt19937 random(3);
  for (std::size_t start = trace::kChunkBytes; start < bytes.size(); start += trace::kChunkBytes) {
    const auto offset = static_cast<std::streamoff>(start + random() % 48);
    file.seekp(offset).put(static_cast<char>(bytes[offset] ^ 1)).flush();
    const Report report = load(path);
    CHECK((!report.warnings().empty() || report.key_averages({true}).table() == table));
    file.seekp(offset).put(bytes[offset]).flush();
  }
}

TEST_CASE("a file that is no trace of ours gets an error that says why") {
  const TemporaryFolder folder;
  const auto error_for = [&](const std::string& bytes, const std::string& cause) {
    std::ofstream(folder / "bad") << bytes;
    CHECK_THROWS_WITH(load(folder / "bad"), containing("bad: ") && containing(cause));
  };
  error_for("", "empty");
  error_for("{\"traceEvents\": []}", "not an opmem trace");
  error_for(std::string(trace::kMagic.data(), 8) + '\3' + std::string(80, '\0'), "version 3");
  CHECK_THROWS_WITH(load(folder / "absent"), containing("No such file"));
  CHECK_THROWS_WITH(load(folder / "."), containing("Is a directory"));
}

TEST_CASE("a trace never replaces a file, and its size limit has bounds") {
  const TemporaryFolder folder;
  std::ofstream(folder / "mine") << "data";
  CHECK_THROWS_AS(Profiler({.trace = folder / "mine"}), Error);
  CHECK(read_file(folder / "mine") == "data");
  CHECK_THROWS_WITH(Profiler({.max_trace_bytes = 1000}), containing("8 MiB"));
}

TEST_CASE("with no folder for its trace, a profile goes on in memory") {
  const TemporaryFolder folder;
  Profiler profiler({.trace = folder / "absent/run.opmem"});
  churn(1);
  CHECK_THAT(profiler.stop(), Allocates(64));
  CHECK(warning_kinds(profiler.stop()) == Texts{"trace_not_written"});
}

TEST_CASE("when the disk takes no more, the file ends and the profile goes on") {
  const TemporaryFolder folder;
  CHECK(wait_for(in_child([&] {
          const rlimit limit{kMiB, kMiB};
          setrlimit(RLIMIT_FSIZE, &limit);
          Profiler profiler({.trace = folder / "run.opmem"});
          churn(50'000);
          const Report report = profiler.stop();
          return report.totals().allocations == 50'000 && report.events().size() == 50'000 &&
                 warning_kinds(report) == Texts{"trace_not_written"};
        })) == 0);
  const Report report = load(folder / "run.opmem");
  CHECK(warning_kinds(report) == Texts{"trace_ended_early"});
  CHECK(report.totals().allocations > 10'000);
}

TEST_CASE(
    "when live blocks outgrow the checkpoint's share, the file ends and the profile goes on") {
  const TemporaryFolder folder;
  Profiler profiler({.trace = folder / "run.opmem", .max_trace_bytes = 8 * kMiB});
  for (std::uintptr_t i = 1; i <= 250'000; ++i) c10_mem::report_alloc({address(i * 64), 1});
  CHECK_THAT(profiler.stop(), PeaksAt(250'000));
  CHECK(warning_kinds(profiler.stop()) == Texts{"trace_not_written"});
  CHECK(warning_kinds(load(folder / "run.opmem")) == Texts{"trace_ended_early"});
  CHECK(fs::file_size(folder / "run.opmem") <= 8 * kMiB);
}

TEST_CASE("a forked child leaves its parent's profile alone, and can start its own") {
  const TemporaryFolder folder;
  Profiler profiler({.trace = folder / "run.opmem"});
  churn(1);
  CHECK(wait_for(in_child([&] {
          churn(10'000);
          return warning_kinds(profiler.stop()) == Texts{"forked"} &&
                 measure([] { churn(2); }).totals().allocations == 2;
        })) == 0);
  profiler.stop();
  CHECK_THAT(load(folder / "run.opmem"), Allocates(64));
}

TEST_CASE("the replay's state is no larger after ten times the steps") {
  const auto state_after = [](int steps) {
    const Report report = measure([&] {
      for (int i = 0; i < steps; ++i) {
        churn(1);
        step();
      }
    });
    replay::State state = report.data().state;
    // The sizes of these two follow the timing, each to a limit.
    auto& curve = state.analyses.curve.devices[replay::kCpu];
    auto& levels = state.analyses.outside_tensors.levels;
    CHECK(curve.spans.size() <= replay::analyses::Curve::kMaxSpans);
    CHECK(levels.size() <= replay::analyses::OutsideTensors::kMaxLevels);
    curve = {};
    levels.clear();
    state.process.devices[replay::kCpu].recent_frees = {};  // A table of fixed size.
    return replay::save_checkpoint(state).size();
  };
  CHECK(state_after(50'000) < state_after(5'000) + 300);
}

TEST_CASE("a checkpoint with any byte changed is refused or safe to use") {
  const std::string whole = replay::save_checkpoint(measure([] { churn(2); }).data().state);
  int refused = 0;
  for (std::size_t offset = 0; offset < whole.size(); ++offset) {
    if (whole.compare(offset, 64, std::string(64, '\0')) == 0) continue;
    std::string bytes = whole;
    bytes[offset] = static_cast<char>(bytes[offset] + 2);
    trace::Snapshot snapshot;
    snapshot.checkpoint = std::make_shared<const std::string>(bytes);
    try {
      auto data = std::make_shared<opmem::detail::ReportData>();
      data->state = replay::restore_checkpoint(snapshot);
      CHECK_FALSE(Report(data).json().empty());
    } catch (const trace::FormatError&) {
      ++refused;
    }
  }
  CHECK(refused > 20);
}
