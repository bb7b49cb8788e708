// The peak within a step, a phase or a scope.
#include "query/peak_within.h"

#include <thread>

#include "profiling.h"

using namespace opmem;
using c10_mem::kCPU;

namespace {

// Weights of 1000, and in step n a forward of 100 n, a backward of 10 and an optimizer that takes
// nothing.
Report three_steps() {
  Profiler profiler;
  const c10_mem::DataPtr weights = allocate(1000);
  for (int n = 1; n <= 3; ++n) {
    c10_mem::DataPtr activation;
    {
      OPMEM_RECORD_FUNCTION("model");
      activation = allocate(n == 2 ? 500 : 100 * n);
    }
    RecordFunction scope;
    scope.begin({"grad", ScopeKind::kBackward});
    allocate(10);
    activation.reset();
    scope.begin({"update", ScopeKind::kOptimizer});
    scope.end();
    step();
  }
  return profiler.stop();
}

}  // namespace

TEST_CASE("a step, a phase and a scope each have their own peak, and combine") {
  const Report report = three_steps();
  CHECK(report.peak(kCPU, {.step = 1}).bytes == 1110);
  CHECK(report.peak(kCPU, {.step = 3}).by("op") ==
        Breakdown{{"[memory]", 1000}, {"model", 300}, {"grad", 10}});
  CHECK(report.peak(kCPU, {.step = 3}).phases == Breakdown{{"forward", 1300}, {"backward", 1310}});
  CHECK(report.peak(kCPU, {.phase = "forward"}).bytes == 1500);
  CHECK(report.peak(kCPU, {.phase = "optimizer"}).bytes == 1000);
  CHECK(report.peak(kCPU, {.step = 3, .phase = "backward"}).bytes == 1310);
  CHECK(report.peak(kCPU, {.step = 1, .scope = "model"}).bytes == 1100);
  const report::When when = report::peak_within(report.data(), kCPU, {.step = 3}).when.value();
  CHECK(std::tie(when.step, when.phase, when.op) == std::tuple(3, "backward", "grad"));
  CHECK(report.peak(kCPU, {}).text == report.peak().text);
  CHECK_THAT(report.peak(kCPU, {.step = 3}).text,
             containing("in step 3, backward, grad") &&
                 containing("the whole profile's peak is 1.47 KiB"));
}

TEST_CASE("a part that only frees has its peak at its start") {
  Profiler profiler;
  c10_mem::DataPtr held = allocate(100);
  step();
  {
    OPMEM_RECORD_FUNCTION("clear");
    held.reset();
    allocate(5);
  }
  const Report report = profiler.stop();
  CHECK(report.peak(kCPU, {.step = 2}).bytes == 100);
  CHECK_THAT(report.peak(kCPU, {.scope = "clear"}).text, containing("cpu peak 100 B at the start"));
}

TEST_CASE("a scope's peak has what other threads allocate while it is open, and no more") {
  Profiler profiler;
  {
    OPMEM_RECORD_FUNCTION("wait");
    std::thread([] { allocate(70); }).join();
  }
  std::thread([] { allocate(900); }).join();
  CHECK(profiler.stop().peak(kCPU, {.scope = "wait"}).bytes == 70);
}

TEST_CASE("a part that does not exist is an error that says what does") {
  const Report report = three_steps();
  CHECK_THROWS_WITH(report.peak(kCPU, {.step = 0}), containing("the profile has 3"));
  CHECK_THROWS_WITH(report.peak(kCPU, {.step = 5}), containing("the profile has 3"));
  CHECK_THROWS_WITH(report.peak(kCPU, {.phase = "train"}), containing("setup, forward, backward"));
  CHECK_THROWS_WITH(report.peak(kCPU, {.phase = "inference"}), containing("nothing ran in"));
  CHECK_THROWS_WITH(report.peak(kCPU, {.scope = "modle"}), containing("no scope named 'modle'"));
}

TEST_CASE("past the retained events, the peak within a part says so") {
  constexpr int kSteps = 100;
  Profiler profiler({.max_trace_bytes = 8 * kMiB});
  for (int n = 1; n <= kSteps; ++n) {
    for (int i = 0; i < 2000; ++i) {
      OPMEM_RECORD_FUNCTION("op");
      allocate(n == 2 ? 5000 : 1000 - n);
    }
    step();
  }
  const Report report = profiler.stop();
  CHECK_THROWS_AS(report.peak(kCPU, {.step = 1}), Error);
  CHECK_THROWS_WITH(report.peak(kCPU, {.step = 3}), containing("no longer holds step 3"));
  CHECK(report.peak(kCPU, {.step = 2}).bytes == 5000);  // The whole profile's peak is always known.
  CHECK(report.peak(kCPU, {.step = kSteps}).bytes == 900);
  CHECK_FALSE(report.peak(kCPU, {.step = kSteps}).partial);
  CHECK(report.peak(kCPU, {.scope = "op"}).partial);
  CHECK_THAT(report.peak(kCPU, {.scope = "op"}).text, containing("may have been higher"));
}

TEST_CASE("each profile counts its own steps") {
  Profiler one;
  Profiler other;
  std::vector<c10_mem::DataPtr> leak;
  for (int i = 0; i < 8; ++i) {
    leak.push_back(allocate(64));
    one.step();
    other.step();
  }
  for (Profiler* profiler : {&one, &other}) {
    CHECK(profiler->stop().growth().at(0).bytes_per_step == 64);
    CHECK_THAT(profiler->stop().peak().text, containing("in step 8"));
  }
}
