// Growth over long runs, and with no steps.
#include <deque>

#include "findings/growth/leaks.h"
#include "profiling.h"

namespace {

// `leaks(step)` says whether that step keeps one more block.
std::vector<opmem::Growth> growth_when(int steps, auto leaks) {
  std::vector<c10_mem::DataPtr> kept;
  opmem::Profiler profiler;
  for (int step = 1; step <= steps; ++step) {
    if (leaks(step)) kept.push_back(allocate(1000));
    profiler.step();
  }
  return profiler.stop().growth();
}

// Serves 100 requests with no step, keeping the last `capacity` answers, then does other work.
opmem::Report serve_requests(std::size_t capacity, int afterwards = 0) {
  std::deque<c10_mem::DataPtr> answers;
  opmem::Profiler profiler;
  for (int request = 0; request < 100; ++request) {
    const c10_mem::DataPtr scratch = allocate(5000);
    OPMEM_RECORD_FUNCTION("answer");
    answers.push_back(allocate(1000));
    if (answers.size() > capacity) answers.pop_front();
  }
  for (int i = 0; i < afterwards; ++i) allocate(10);
  return profiler.stop();
}

}  // namespace

TEST_CASE("growth finds a leak that ends quietly, or comes once an epoch") {
  CHECK(growth_when(40, [](int step) { return step < 40; }).at(0).bytes_per_step == 1000);
  CHECK(growth_when(1060, [](int step) { return step <= 1000; }).at(0).bytes_per_step == 1000);
  for (const int epoch : {4, 10, 25, 100, 1000}) {
    for (const int place : {0, 1}) {  // Before the epoch's last mark, or after it.
      const auto sites = growth_when(5 * epoch, [&](int step) { return step % epoch == place; });
      CHECK(std::abs(sites.at(0).bytes_per_step * epoch - 1000) <= 150);
    }
  }
}

TEST_CASE("a list that each epoch clears is no leak, whatever the epoch's length") {
  for (const std::size_t epoch : {62, 63, 64, 65}) {  // The marks are 64 steps apart.
    std::vector<c10_mem::DataPtr> outputs;
    opmem::Profiler profiler;
    for (int step = 0; step < 3000; ++step) {
      if (outputs.size() == epoch) outputs.clear();
      outputs.push_back(allocate(1000));
      profiler.step();
    }
    CHECK(profiler.stop().growth().empty());
  }
}

TEST_CASE("with no steps, a site that keeps gaining blocks grows") {
  const std::vector<opmem::Growth> sites = serve_requests(1000).growth();
  REQUIRE(sites.size() == 1);
  CHECK(sites[0].op == "answer");
  CHECK(sites[0].bytes_per_step == 1000);
  CHECK(sites[0].bytes == 100'000);
  CHECK(serve_requests(1000, 10).growth().size() == 1);
  CHECK(serve_requests(1000, 1000).growth().empty());  // It only loaded the program's data.
  CHECK(serve_requests(50).growth().empty());
}

TEST_CASE("growth says why it has no rate by step") {
  using opmem::report::NoRate;
  const auto after = [](int steps, const opmem::ProfilerOptions& options = {}) {
    opmem::Profiler profiler(options);
    for (int step = 0; step < steps; ++step) profiler.step();
    return opmem::report::leaks(profiler.stop()).no_rate;
  };
  CHECK(after(0) == NoRate::kNoSteps);
  CHECK(after(3) == NoRate::kTooFewSteps);
  CHECK(after(4) == std::nullopt);
  CHECK(after(4, {.profile_memory = false}) == NoRate::kMemoryNotProfiled);
}
