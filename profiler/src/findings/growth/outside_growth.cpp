#include "findings/growth/outside_growth.h"

#include "findings/growth/trend.h"

namespace opmem::report {
namespace {

using replay::analyses::OutsideTensors;

constexpr std::int64_t kLeastRise = std::int64_t{16} << 20;  // Interpreters drift by less.

// The rate of one figure of the levels, if it rises by enough to matter.
std::int64_t rate_of_levels(const std::vector<OutsideTensors::Level>& levels, auto figure,
                            std::int64_t least) {
  std::vector<std::int64_t> steps;
  std::vector<std::int64_t> bytes;
  for (const OutsideTensors::Level& level : levels) {
    steps.push_back(level.step);
    bytes.push_back(figure(level));
  }
  const std::int64_t rate = rate_through_noise(steps, bytes);
  return rate * (steps.back() - steps.front()) >= least ? rate : 0;
}

}  // namespace

std::optional<ResidentGrowth> resident_growth(const State& state, bool graph_has_grown) {
  // malloc's free space takes dozens of steps to settle in a loop that leaks nothing.
  constexpr std::int64_t kStepsToSettle = 200;
  const std::vector<OutsideTensors::Level>& levels = state.analyses.outside_tensors.levels;
  const std::int64_t least = graph_has_grown ? kLeastRise / 16 : kLeastRise;
  // Blocks that were never filled leave the resident set as it is when they go.
  if (levels.empty() || levels.back().resident - levels[0].resident < least) return {};

  const auto outside = [](const auto& level) { return level.resident - level.in_blocks; };
  const auto in_use = [&](const auto& level) { return outside(level) - level.malloc_retained; };
  const auto grown = [&](auto figure) { return figure(levels.back()) - figure(levels[0]); };
  const std::int64_t rate = rate_of_levels(levels, outside, least);
  const std::int64_t rate_in_use = rate_of_levels(levels, in_use, least);
  if (rate > 0 && (rate_in_use > 0 || levels.back().step >= kStepsToSettle))
    return ResidentGrowth{rate, grown(outside), grown(outside) - grown(in_use)};
  if (rate_in_use > 0) return ResidentGrowth{rate_in_use, grown(in_use)};
  return {};
}

std::vector<Recompiled> recompiled_functions(const State& state, bool resident_grows) {
  constexpr std::int64_t kMany = 8;              // Also where torch.compile gives up on a function.
  constexpr std::int64_t kManyWithNoSteps = 64;  // Making a model compiles an op for each shape.
  const std::int64_t steps = state.process.steps;
  std::vector<Recompiled> found;
  for (const auto& [name, function] : state.analyses.outside_tensors.functions) {
    const std::int64_t bytes = function.last_level - function.first_level;
    const bool is_in_steps = function.recent.size() >= OutsideTensors::kRecentCompilations &&
                             function.recent.front() > 0;
    const bool goes_on = steps < std::int64_t{kFewestSteps}
                             ? function.count >= kManyWithNoSteps && bytes >= kLeastRise
                             : is_in_steps && function.count >= kMany &&
                                   (resident_grows || function.recent.front() >= steps / 2);
    if (!goes_on) continue;
    found.push_back({state.dictionary().texts[function.name], line_of(state, 0, function.stack),
                     function.count, std::max<std::int64_t>(bytes, 0)});
  }
  std::stable_sort(found.begin(), found.end(), [](auto& a, auto& b) { return a.count > b.count; });
  return found;
}

std::optional<CopyOnWrite> copy_on_write(const State& state) {
  constexpr std::int64_t kLeastCopied = std::int64_t{32} << 20;  // Any Python copies some.
  const auto& fork = state.analyses.outside_tensors.fork;
  if (!fork || fork->copied < kLeastCopied) return {};
  return CopyOnWrite{fork->first, fork->last, fork->copied};
}

}  // namespace opmem::report
