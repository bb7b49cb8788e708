// Seeded random programs on several threads.
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "profiling.h"
#include "reference_model.h"

using namespace opmem;

namespace {

// Threads share 64 addresses, so blocks are freed elsewhere and addresses reused at once. A profile
// starts and stops wherever the others happen to be, also between an allocation and its report.
class Program {
 public:
  explicit Program(ProfilerOptions options) : options_(std::move(options)) {}

  void run_thread(unsigned seed, int actions, int toggle_odds) {
    std::mt19937 random(seed);
    const auto below = [&](unsigned bound) { return static_cast<int>(random() % bound); };
    std::deque<Open> open;
    for (int i = 0; i < actions; ++i) {
      const int choice = below(10);
      if (choice < 3 && open.size() < 6) {
        begin(open, std::string(1, static_cast<char>('a' + below(3))), below(2));
      } else if (choice < 6 && !open.empty()) {
        open.pop_back();  // With no lock: only this thread's later events depend on it.
      } else {
        touch(open, below(kAddresses), 1 + below(1000));
      }
      if (toggle_odds != 0 && below(toggle_odds) == 0) toggle();
    }
    while (!open.empty()) open.pop_back();
  }

  void toggle() {
    const std::lock_guard lock(mutex_);
    if (profiler_) {
      finished.emplace_back(profiler_->stop(), std::exchange(model_, {}));
      profiler_.reset();
    } else {
      profiler_.emplace(options_);
      ++generation_;
    }
  }

  bool is_profiling() const { return profiler_.has_value(); }

  std::vector<std::pair<Report, ReferenceModel>> finished;

 private:
  static constexpr int kAddresses = 64;
  static constexpr std::int64_t kUnreported = -1;

  struct Open {
    RecordFunction scope;
    int generation = 0;
    int call = ReferenceModel::kNoCall;
  };

  int current_call(const std::deque<Open>& open) const {
    return !open.empty() && open.back().generation == generation_ ? open.back().call
                                                                  : ReferenceModel::kNoCall;
  }

  void begin(std::deque<Open>& open, const std::string& name, int extent) {
    const std::lock_guard lock(mutex_);
    const int parent = current_call(open);
    Open& added = open.emplace_back();
    added.scope.begin({name}, {{extent}});
    if (!profiler_) return;
    added.generation = generation_;
    added.call = model_.begin(parent, name, extent);
  }

  void touch(const std::deque<Open>& open, int slot, std::int64_t size) {
    const std::uintptr_t where = 0x1000 + 64 * static_cast<std::uintptr_t>(slot);
    std::unique_lock lock(mutex_);
    if (sizes_[slot] == kUnreported) return;
    if (const std::int64_t held = std::exchange(sizes_[slot], 0)) {
      c10_mem::report_free({address(where), static_cast<std::size_t>(held)});
      if (profiler_) model_.free(current_call(open), where, held);
      return;
    }
    sizes_[slot] = kUnreported;
    lock.unlock();
    if (size % 16 == 0) std::this_thread::yield();
    lock.lock();
    sizes_[slot] = size;
    c10_mem::report_alloc({address(where), static_cast<std::size_t>(size)});
    if (profiler_) model_.alloc(current_call(open), where, size);
  }

  ProfilerOptions options_;
  std::mutex mutex_;
  std::array<std::int64_t, kAddresses> sizes_ = {};
  std::optional<Profiler> profiler_;
  int generation_ = 0;
  ReferenceModel model_;
};

// Several waves, so that threads exit and later ones take over their logs.
template <class Body>
void run_threads(unsigned seed, Body body) {
  for (unsigned wave = 0; wave < 3; ++wave) {
    std::vector<std::jthread> threads;
    for (unsigned i = 0; i < 4; ++i) threads.emplace_back(body, seed * 100 + wave * 10 + i);
  }
}

void check_agreement(const Report& report, const ReferenceModel& model) {
  const auto figures = [](const Totals& t) {
    return std::vector{t.allocated, t.freed, t.peak, t.allocations, t.frees};
  };
  INFO(report.key_averages({true}).table());
  REQUIRE(warning_kinds(report).empty());
  REQUIRE(figures(report.totals()) == figures(model.totals()));
  REQUIRE(report.peak().bytes == model.totals().peak);
  REQUIRE(report.live().bytes == model.live_bytes());
  for (const bool by_shape : {false, true}) {
    REQUIRE((ReferenceModel::table_of(report, by_shape) == model.table(by_shape)));
  }
}

}  // namespace

TEST_CASE("random programs agree with the reference model as profiles start and stop") {
  const unsigned seed = GENERATE(range(1U, 9U));
  CAPTURE(seed);
  Program program({.record_shapes = true});
  run_threads(seed, [&](unsigned thread_seed) { program.run_thread(thread_seed, 3000, 1500); });
  if (program.is_profiling()) program.toggle();
  REQUIRE(program.finished.size() > 3);
  for (const auto& [report, model] : program.finished) check_agreement(report, model);
}

TEST_CASE("figures stay exact past the size limit, in memory and in a file") {
  const TemporaryFolder folder;
  const bool in_file = GENERATE(false, true);
  const auto path = in_file ? folder / "run.opmem" : "";
  Program program({.record_shapes = true, .trace = path, .max_trace_bytes = 8 * kMiB});
  program.toggle();
  run_threads(7, [&](unsigned seed) { program.run_thread(seed, 60'000, 0); });
  program.toggle();

  const auto& [report, model] = program.finished.front();
  check_agreement(report, model);
  const Events events = report.events();
  std::int64_t calls = 0;
  for (const Row& row : report.key_averages()) calls += row.key == "[memory]" ? 0 : row.count;
  CHECK(events.dropped > 0);
  CHECK(events.dropped + static_cast<std::int64_t>(events.size()) == calls);
  if (in_file) {
    CHECK(std::filesystem::file_size(path) <= 8 * kMiB);
    check_agreement(load(path), model);
  }
}

TEST_CASE("starts, queries and stops race with unlocked writers and lose nothing") {
  Profiler whole({.max_trace_bytes = 8 * kMiB});
  std::atomic<bool> done = false;
  std::atomic<std::int64_t> allocations = 0;
  std::jthread writers([&] {
    for (unsigned round = 0; !done; ++round) {
      run_threads(round, [&](unsigned seed) {
        for (int i = 0; i < 500; ++i, ++allocations) {
          OPMEM_RECORD_FUNCTION("op", {{seed % 3}});
          allocate(64);
        }
      });
    }
  });
  bool consistent = true;
  for (int i = 0; i < 100; ++i) {
    Profiler brief({.record_shapes = true});
    const std::int64_t returned = allocations;
    consistent = consistent && whole.report().totals().allocations >= returned;
    const Report report = brief.stop();
    consistent =
        consistent && report.warnings().empty() && report.totals().peak <= std::int64_t{4} * 64;
  }
  done = true;
  writers.join();
  CHECK(consistent);
  CHECK(row(whole.stop(), "op").count == allocations);
  CHECK_THAT(whole.stop(), testing::Allocates(64 * allocations) && testing::Nets(0));
}

TEST_CASE("a block may be freed by a thread-local object as its thread exits") {
  const Report report = testing::measure([] {
    std::thread([] {
      thread_local c10_mem::DataPtr cache;
      cache = allocate(128);
    }).join();
  });
  CHECK_THAT(report, testing::Allocates(128) && testing::Frees(128));
}
