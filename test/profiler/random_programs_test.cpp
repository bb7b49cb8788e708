// Seeded random programs on several threads.
#include <c10_mem/detail/heap.h>
#include <opmem/detail/adapter.h>

#include <barrier>
#include <deque>
#include <mutex>
#include <random>
#include <thread>

#include "profile/session.h"
#include "profiling.h"
#include "reference_model.h"

using namespace opmem;

namespace {

// Threads share 64 addresses, so blocks are freed elsewhere and addresses reused at once. A profile
// starts and stops wherever the others happen to be, also between an allocation and its report.
// Blocks have roles, some are the heap's, some are found to be older, and steps end anywhere.
class Program {
 public:
  Program(ProfilerOptions options, std::size_t depth)
      : options_(std::move(options)), depth_(depth) {
    options_.with_modules = true;
  }

  void run_thread(unsigned seed, int actions, int toggle_odds) {
    std::mt19937 random(seed);
    const auto below = [&](unsigned bound) { return static_cast<int>(random() % bound); };
    std::deque<Open> open;
    for (int i = 0; i < actions; ++i) {
      const int choice = below(10);
      if (choice < 3 && open.size() < depth_) {
        begin(open, std::string(1, static_cast<char>('a' + below(3))), below(2));
      } else if (choice < 6 && !open.empty()) {
        if (below(200) == 0) std::thread([&] { open.back().scope.end(); }).join();
        open.pop_back();  // With no lock: only this thread's later events depend on it.
      } else if (choice == 6 && below(4) == 0) {
        find(below(kAddresses), static_cast<Role>(below(5)), below(40) == 0);
      } else {
        touch(open, below(kAddresses), {1 + below(1000), static_cast<Role>(below(5))});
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
      profiler_.emplace(profile::checked(options_), 0);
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

  // Far enough apart for a heap block not to reach the next.
  static std::uintptr_t address_of(int index) {
    return 0x1000 * static_cast<std::uintptr_t>(index + 1);
  }
  static bool is_heap(int index) { return index % 4 == 0; }

  void find(int index, Role role, bool ends_step) {
    const std::lock_guard lock(mutex_);
    if (ends_step) step();
    if (ends_step && profiler_) model_.step();
    if (is_heap(index) || sizes_[index] <= 0) return;
    adapter::found({address(address_of(index)), static_cast<std::size_t>(sizes_[index])}, role, "");
    if (profiler_) model_.found(address_of(index), sizes_[index], role);
  }

  void touch(const std::deque<Open>& open, int index, ReferenceModel::Block block) {
    using c10_mem::detail::HeapEvent;
    const std::uintptr_t where = address_of(index);
    const auto size = static_cast<std::size_t>(block.size);
    std::unique_lock lock(mutex_);
    if (sizes_[index] == kUnreported) return;
    if (const std::int64_t held = std::exchange(sizes_[index], 0)) {
      is_heap(index) ? dispatch(HeapEvent{HeapEvent::Kind::kFree, address(where)})
                     : c10_mem::report_free({address(where), static_cast<std::size_t>(held)});
      if (profiler_) model_.free(current_call(open), where, is_heap(index) ? 0 : held);
      return;
    }
    sizes_[index] = kUnreported;
    lock.unlock();
    if (size % 16 == 0) std::this_thread::yield();
    lock.lock();
    sizes_[index] = block.size;
    const Tag tag("", {.role = block.role});
    is_heap(index) ? dispatch(HeapEvent{HeapEvent::Kind::kAlloc, address(where), size})
                   : c10_mem::report_alloc({address(where), size});
    if (is_heap(index)) block.source = "heap";
    if (profiler_) model_.alloc(current_call(open), where, block);
  }

  ProfilerOptions options_;
  std::size_t depth_;  // The most scopes that a thread has open.
  std::mutex mutex_;
  std::array<std::int64_t, kAddresses> sizes_ = {};
  std::optional<profile::Session> profiler_;
  int generation_ = 0;
  ReferenceModel model_;
};

// Several waves, so that threads exit and later ones take over their logs.
template <class Body>
void run_threads(unsigned seed, Body body) {
  for (unsigned wave = 0; wave < 3; ++wave) {
    std::vector<std::jthread> threads;
    threads.reserve(4);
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
  REQUIRE((ReferenceModel::holders_of(report.peak()) == model.peak()));
  REQUIRE((ReferenceModel::holders_of(report.live()) == model.live()));
  for (const std::int64_t step : {model.steps(), std::max<std::int64_t>(model.steps() - 1, 1)}) {
    REQUIRE((ReferenceModel::holders_of(report.peak(c10_mem::kCPU, {.step = step})) ==
             model.peak_of_step(step)));
  }
  for (const bool by_shape : {false, true}) {
    REQUIRE((ReferenceModel::table_of(report, by_shape) == model.table(by_shape)));
  }
}

}  // namespace

TEST_CASE("random programs agree with the reference model as profiles start and stop") {
  const unsigned seed = GENERATE(range(1U, 9U));
  CAPTURE(seed);
  Program program({.record_shapes = true}, 6);
  run_threads(seed, [&](unsigned thread_seed) { program.run_thread(thread_seed, 3000, 1500); });
  if (program.is_profiling()) program.toggle();
  REQUIRE(program.finished.size() > 3);
  for (const auto& [report, model] : program.finished) check_agreement(report, model);
}

TEST_CASE("figures stay exact past the size limit, in memory and in a file") {
  const TemporaryFolder folder;
  const bool in_file = GENERATE(false, true);
  const auto path = in_file ? folder / "run.opmem" : "";
  // Every call path of this depth fits in half of a checkpoint's share. One level more may not fit.
  Program program({.record_shapes = true, .trace = path, .max_trace_bytes = 8 * kMiB}, 5);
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

TEST_CASE("after a scope is ended on another thread, its owner's next scopes are not inside it") {
  const Report report = testing::measure([] {
    const RecordFunction outer("outer");
    RecordFunction first("request");
    std::thread([&] { first.end(); }).join();
    const RecordFunction second("request");
  });
  CHECK(row(report, "request").count == 2);
  CHECK(warning_kinds(report).empty());
}

TEST_CASE("threads that run out of memory at once each print their own report") {
  const TemporaryFolder folder;
  const int original = dup(STDERR_FILENO);
  REQUIRE(std::freopen((folder / "stderr").c_str(), "w", stderr) != nullptr);
  constexpr int kRounds = 20;
  for (int round = 0; round < kRounds; ++round) {
    const Profiler profiler;
    std::barrier together(4);
    std::array<std::jthread, 4> threads;
    for (std::size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] {
        const RecordFunction scope(i < 2 ? "shared" : "own" + std::to_string(i));
        together.arrive_and_wait();
        for (int retry = 0; retry < 2; ++retry) c10_mem::report_out_of_memory({100 + i});
        together.arrive_and_wait();
      });
    }
  }
  std::fflush(stderr);
  dup2(original, STDERR_FILENO);
  close(original);
  std::setbuf(stderr, nullptr);

  std::map<std::string, int> reports;
  std::istringstream lines(read_file(folder / "stderr"));
  for (std::string line; std::getline(lines, line);) {
    if (const auto at = line.find("asked for"); at != std::string::npos)
      ++reports[line.substr(at + 10)];
  }
  CHECK(reports == std::map<std::string, int>{{"100 B in shared", kRounds},
                                              {"101 B in shared", kRounds},
                                              {"102 B in own2", kRounds},
                                              {"103 B in own3", kRounds}});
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
