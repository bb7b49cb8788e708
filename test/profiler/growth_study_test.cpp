// The rule for growth over seeded runs. benchmarks/growth.py studies whole programs.
#include <deque>
#include <functional>
#include <map>
#include <numeric>
#include <random>

#include "catch.h"
#include "findings/growth/trend.h"

namespace {

// The blocks that one site holds, step after step. mt19937's numbers are the same everywhere.
struct StudiedSite {
  std::mt19937 random;
  int steps = 0;
  int step = 0;  // From 1.
  std::deque<std::int64_t> kept = {};
  std::vector<std::int64_t> passing = {};  // These last one step.
  std::map<std::int64_t, bool> keys = {};
  double chosen = fraction();  // The same throughout the run.

  double fraction() { return static_cast<double>(random()) / 4294967296.0; }
  std::int64_t size(double low, double high) {
    return static_cast<std::int64_t>(1000 * (low + (high - low) * fraction()));
  }
  /// A number of steps between these shares of the run.
  int share(double low, double high) const {
    return std::max(1, static_cast<int>(steps * (low + (high - low) * chosen)));
  }
  void keep_at_most(int capacity, std::int64_t bytes) {
    kept.push_back(bytes);
    if (std::ssize(kept) > capacity) kept.pop_front();
  }
};

struct StudiedKind {
  const char* name;
  int fewest_steps;
  std::function<void(StudiedSite&)> step;
};

using S = StudiedSite;

std::vector<StudiedKind> planted_leaks() {
  return {
      {"a block in each step", 4, [](S& s) { s.kept.push_back(1000); }},
      {"blocks of varying size", 4, [](S& s) { s.kept.push_back(s.size(0.1, 2)); }},
      {"beside noise of ten times its size", 8,
       [](S& s) {
         s.kept.push_back(1000);
         s.passing = {s.size(1, 11)};
       }},
      {"beside a varying number of blocks", 30,
       [](S& s) {
         s.kept.push_back(1000);
         s.passing.assign(s.random() % 6, 1000);
       }},
      {"one block that grows, with noise of a quarter of its rise", 20,
       [](S& s) { s.passing = {1000 * s.step + s.size(0, s.steps / 4.0)}; }},
      {"after a large warm-up", 8,
       [](S& s) { s.kept.push_back(s.step <= s.share(0, 0.25) ? 50'000 : 1000); }},
      {"in a random third of the steps", 40,
       [](S& s) {
         if (s.random() % 3 == 0) s.kept.push_back(1000);
       }},
      {"once an epoch, for 5 to 10 epochs", 20,
       [](S& s) {
         if (s.step % s.share(0.1, 0.2) == 0) s.kept.push_back(1000);
       }},
      {"beside a list that each epoch clears", 30,
       [](S& s) {
         s.kept.push_back(1000);
         s.passing.assign(s.step % s.share(0.1, 0.2), 1000);
       }},
      {"beside a cache that fills", 12,
       [](S& s) {
         s.kept.push_back(1000);
         s.passing.assign(std::min(s.step, s.share(0.1, 0.5)), 3000);
       }},
      {"from the middle of the run", 12,
       [](S& s) {
         if (s.step > s.share(0.3, 0.7)) s.kept.push_back(1000);
       }},
      {"quiet in the last 6% of the steps", 20,
       [](S& s) {
         if (s.step <= s.steps - s.share(0, 0.06)) s.kept.push_back(1000);
       }},
  };
}

std::vector<StudiedKind> clean_sites() {
  return {
      {"a size that varies", 4, [](S& s) { s.passing = {s.size(1, 10)}; }},
      {"one of eight sizes", 4, [](S& s) { s.passing = {1000 * (1 + s.size(0, 8) / 1000)}; }},
      {"a number of blocks that varies", 4, [](S& s) { s.passing.assign(s.random() % 12, 1000); }},
      {"warm-up", 5,
       [](S& s) {
         if (s.step <= s.share(0, 0.5)) s.kept.push_back(s.size(1, 10));
       }},
      {"warm-up, with noise", 8,
       [](S& s) {
         if (s.step <= s.share(0, 0.5)) s.kept.push_back(1000);
         s.passing = {s.size(0, 10)};
       }},
      {"a cache that fills", 8, [](S& s) { s.keep_at_most(s.share(0.05, 0.8), 1000); }},
      {"a cache of varying sizes", 8,
       [](S& s) { s.keep_at_most(s.share(0.05, 0.8), s.size(0.1, 2)); }},
      {"a cache of random keys", 30,
       [](S& s) {
         if (s.keys.emplace(s.random() % s.share(0.05, 0.15), true).second) s.kept.push_back(1000);
       }},
      {"a workspace of the largest size so far", 8,
       [](S& s) { s.passing = {std::max(s.passing.empty() ? 0 : s.passing[0], s.size(1, 10))}; }},
      {"a list that each epoch clears", 12,
       [](S& s) {
         if (s.step % s.share(0.1, 0.5) == 0) s.kept.clear();
         s.kept.push_back(s.size(0.5, 1.5));
       }},
      {"one jump, with noise", 8,
       [](S& s) {
         if (s.step == s.share(0.1, 1)) s.kept.push_back(20'000);
         s.passing = {s.size(0, 10)};
       }},
  };
}

// Of runs of up to 60 steps, where each step is a mark, and one in five of up to 1,000.
double share_listed(const StudiedKind& kind, unsigned runs) {
  unsigned listed = 0;
  for (unsigned seed = 0; seed < runs; ++seed) {
    StudiedSite site{std::mt19937(seed)};
    const int most = seed % 5 == 0 ? 1000 : 60;
    site.steps = kind.fewest_steps + static_cast<int>(site.random() % (most - kind.fewest_steps));
    int spacing = 1;
    while (site.steps / spacing >= 64) spacing *= 2;
    std::vector<std::int64_t> steps, bytes, blocks;
    for (site.step = 1; site.step <= site.steps; ++site.step) {
      kind.step(site);
      if (site.step % spacing != 0) continue;
      steps.push_back(site.step);
      bytes.push_back(std::accumulate(site.kept.begin(), site.kept.end(), std::int64_t{0}) +
                      std::accumulate(site.passing.begin(), site.passing.end(), std::int64_t{0}));
      blocks.push_back(std::ssize(site.kept) + std::ssize(site.passing));
    }
    listed += opmem::report::rate_of_site(steps, bytes, blocks) > 0 ? 1 : 0;
  }
  return 100.0 * listed / runs;
}

}  // namespace

TEST_CASE("growth finds 95% of each kind of planted leak", "[study]") {
  for (const StudiedKind& kind : planted_leaks()) {
    INFO(kind.name);
    CHECK(share_listed(kind, 500) >= 95);
  }
}

TEST_CASE("growth raises a false alarm in at most 1% of each kind of clean run", "[study]") {
  for (const StudiedKind& kind : clean_sites()) {
    INFO(kind.name);
    CHECK(share_listed(kind, 500) <= 1);
  }
}

TEST_CASE("sizes that only vary stay silent in the shortest runs", "[study]") {
  std::mt19937 random(1);
  for (const std::size_t count : {4, 5, 6}) {
    std::vector<std::int64_t> steps(count), bytes(count);
    std::iota(steps.begin(), steps.end(), 1);
    const std::vector<std::int64_t> blocks(count, 1);
    int alarms = 0;
    for (int run = 0; run < 2000; ++run) {
      for (std::int64_t& size : bytes) size = 1 + static_cast<std::int64_t>(random() % 64);
      alarms += opmem::report::rate_of_site(steps, bytes, blocks) > 0 ? 1 : 0;
    }
    CHECK(alarms <= 10);
  }
}
