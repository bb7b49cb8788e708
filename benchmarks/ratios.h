// Candidates take turns in one run, and each is set beside the first.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace benchmarks {

struct Candidate {
  std::string name;
  std::function<double()> nanoseconds;  // For one iteration.
  double target = 0;                    // The most for its ratio, if it has one.
};

inline void keep(const void* pointer) { asm volatile("" : : "r"(pointer) : "memory"); }

template <class Body>
double time_each(int iterations, Body body) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < iterations; ++i) body();
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return time.count() / iterations;
}

/// The value with this share of the others below it.
inline double quantile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size()))];
}

/// Prints medians, with the range of each ratio's middle half. Returns whether the targets are met.
inline bool compare(const std::string& title, const std::vector<Candidate>& candidates) {
  constexpr int kRounds = 21;
  std::vector<std::vector<double>> times(candidates.size());
  std::vector<std::vector<double>> ratios(candidates.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      times[i].push_back(candidates[i].nanoseconds());
      ratios[i].push_back(times[i].back() / times[0].back());
    }
  }
  fmt::print("{}\n", title);
  bool all_met = true;
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const double ratio = quantile(ratios[i], 0.5);
    const double target = candidates[i].target;
    const bool met = target == 0 || ratio <= target;
    fmt::print(
        "  {:<38} {:8.1f} ns {:6.2f}x ({:.2f} to {:.2f}){}\n", candidates[i].name,
        quantile(times[i], 0.5), ratio, quantile(ratios[i], 0.25), quantile(ratios[i], 0.75),
        target == 0 ? "" : fmt::format("  target {:.2f}: {}", target, met ? "met" : "MISSED"));
    all_met = all_met && met;
  }
  return all_met;
}

}  // namespace benchmarks
