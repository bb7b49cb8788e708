#include "findings/growth/trend.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace opmem::report {
namespace {

using Reals = std::vector<double>;

Series after_warm_up(Series all) { return all.subspan(all.size() / 4); }

std::int64_t whole_rate(double rate) { return std::llround(std::clamp(rate, 1.0, 1e18)); }

// The places where a figure is above the one before.
std::vector<std::size_t> rises_in(Series levels) {
  std::vector<std::size_t> rises;
  for (std::size_t i = 1; i < levels.size(); ++i) {
    if (levels[i] > levels[i - 1]) rises.push_back(i);
  }
  return rises;
}

// Whether sizes that only vary would come in this rising order once in 500 runs or more.
bool may_be_chance(Series sorted) {
  double chance = 1;
  bool is_even = true;
  for (std::size_t i = 1, equal = 1; i < sorted.size(); ++i) {
    equal = sorted[i] == sorted[i - 1] ? equal + 1 : 1;
    chance *= static_cast<double>(equal) / static_cast<double>(i + 1);
    is_even = is_even && sorted[i] - sorted[i - 1] == sorted[1] - sorted[0];
  }
  return chance >= 2e-3 && !is_even;
}

// The rate of a figure that never falls, if it has neither stopped nor almost stopped.
std::int64_t rate_of_climb(Series steps, Series levels) {
  const std::size_t count = levels.size();
  if (count < kFewestSteps || !std::is_sorted(levels.begin(), levels.end())) return 0;
  const std::vector<std::size_t> rises = rises_in(levels);
  const std::size_t middle = count / 2;
  std::span late(std::lower_bound(rises.begin(), rises.end(), middle), rises.end());
  if (rises.size() < 3 || late.size() < 2 || may_be_chance(levels)) return 0;

  // A cache rises ever more rarely as it fills, and a workspace by ever less.
  constexpr std::size_t kSlowdown = 3;
  constexpr std::size_t kManyRises = 6;
  if (late.size() * kSlowdown < rises.size() - late.size()) return 0;
  if (late.size() < std::min(kManyRises, count - middle)) {
    const auto rise = [&](std::size_t from_end) {
      const std::size_t at = rises[rises.size() - from_end];
      return levels[at] - levels[at - 1];
    };
    const auto [least, most] = std::minmax({rise(1), rise(2), rise(3)});
    const std::int64_t early = levels[middle - 1] - levels[0];
    if (least * 2 < most || (levels.back() - levels[middle - 1]) * std::int64_t{kSlowdown} < early)
      return 0;
  }

  std::size_t longest_gap = 0;
  for (std::size_t i = 1; i < rises.size(); ++i)
    longest_gap = std::max(longest_gap, rises[i] - rises[i - 1]);
  const std::size_t quiet = count - 1 - rises.back();
  if (quiet * 10 >= count && (longest_gap == 1 || quiet * 2 >= longest_gap * 3)) return 0;

  // Where marks are several steps apart, the last rise may be of only some of those steps.
  if (quiet > 0 && late.size() > 2 && steps[1] - steps[0] > 1) late = late.first(late.size() - 1);
  const std::int64_t span = steps[late.back()] - steps[late.front()];
  const auto rise = static_cast<double>(levels[late.back()] - levels[late.front()]);
  return span <= 0 ? 0 : whole_rate(rise / static_cast<double>(span));
}

std::int64_t rate_of_steady_climb(Series steps, Series levels) {
  return std::is_sorted(levels.begin(), levels.end())
             ? rate_of_climb(steps, levels)
             : rate_of_climb(after_warm_up(steps), after_warm_up(levels));
}

// The least-squares line through some points.
struct LineFit {
  LineFit(Reals x, Reals y) {
    for (Reals* values : {&x, &y}) {
      const double sum = std::accumulate(values->begin(), values->end(), 0.0);
      for (double& value : *values) value -= sum / static_cast<double>(values->size());
    }
    spread = std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
    slope = spread > 0 ? std::inner_product(x.begin(), x.end(), y.begin(), 0.0) / spread : 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      y[i] -= slope * x[i];
      error += y[i] * y[i];
      if (i > 0) carried += y[i] * y[i - 1];
    }
  }

  // Whether the slope is more than noise would give in about one run of 5,000. Errors that carry
  // over from step to step, as a queue's do, count as fewer independent points.
  bool stands_out(std::size_t points) const {
    if (error <= 0) return true;
    const auto freedom = static_cast<double>(points - 2);
    const double kept = std::clamp(carried / error, 0.0, 0.9);
    const double score = slope * std::sqrt(spread * freedom / error * (1 - kept) / (1 + kept));
    return score >= 3.6 + 14 / freedom + 160 / std::pow(freedom, 3);  // Student's t, nearly.
  }

  double slope = 0;
  double spread = 0;   // Of x, as a sum of squares,
  double error = 0;    // and of what the line leaves unexplained.
  double carried = 0;  // The sum of the products of neighbouring errors.
};

// Whether one jump, or a rise that ends before the last quarter, fits at least as well.
bool fits_step_or_plateau(const Reals& x, const Reals& y, double error_of_line) {
  Reals shape(x.size());
  for (std::size_t turn = 1; turn < x.size(); ++turn) {
    for (std::size_t i = 0; i < x.size(); ++i) shape[i] = i < turn ? 0 : 1;
    if (LineFit(shape, y).error <= error_of_line) return true;
    if ((turn + 1) * 4 > x.size() * 3) continue;
    for (std::size_t i = 0; i < x.size(); ++i) shape[i] = x[std::min(i, turn)];
    if (LineFit(shape, y).error <= error_of_line) return true;
  }
  return false;
}

// `margin`: how many times its deepest fall the figure must have risen.
std::int64_t rate_of_line(Series steps, Series levels, double margin,
                          std::size_t fewest_points = kFewestSteps) {
  const Reals x(after_warm_up(steps).begin(), steps.end());
  const Reals y(after_warm_up(levels).begin(), levels.end());
  if (y.size() < fewest_points) return 0;
  double highest = y[0];
  double deepest_fall = 0;
  for (const double level : y) {
    highest = std::max(highest, level);
    deepest_fall = std::max(deepest_fall, highest - level);
  }
  const LineFit line(x, y);
  const bool rises = line.slope > 0 && line.slope * (x.back() - x[0]) > margin * deepest_fall &&
                     line.stands_out(y.size()) && !fits_step_or_plateau(x, y, line.error);
  return rises ? whole_rate(line.slope) : 0;
}

std::int64_t rate_of_any_kind(Series steps, Series levels, double margin) {
  if (levels.size() < kFewestSteps) return 0;
  const Series settled = after_warm_up(levels);
  return std::is_sorted(settled.begin(), settled.end()) ? rate_of_steady_climb(steps, levels)
                                                        : rate_of_line(steps, levels, margin);
}

}  // namespace

std::int64_t rate_of_site(Series steps, Series bytes, Series blocks) {
  if (rate_of_any_kind(steps, blocks, 1) > 0) {
    if (const std::int64_t rate = rate_of_any_kind(steps, bytes, 1)) return rate;
    const LineFit line({steps.begin(), steps.end()}, {bytes.begin(), bytes.end()});
    return line.slope > 0 && bytes.back() > bytes[0] ? whole_rate(line.slope) : 0;
  }
  // A full cache whose blocks vary in size wanders, so only a clear rise since it filled counts.
  const std::vector<std::size_t> rises = rises_in(blocks);
  const bool has_filled = rises.size() >= 2 && std::is_sorted(blocks.begin(), blocks.end());
  if (has_filled) return rate_of_line(steps.subspan(rises.back()), bytes.subspan(rises.back()), 8);
  return rate_of_any_kind(steps, bytes, !blocks.empty() && blocks.back() > 4 ? 3 : 1);
}

std::int64_t rate_through_noise(Series steps, Series bytes) {
  return steps.size() < kFewestSteps ? 0 : rate_of_line(steps, bytes, 1, kFewestSteps - 1);
}

}  // namespace opmem::report
