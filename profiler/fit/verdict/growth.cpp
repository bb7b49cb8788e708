#include "growth.h"

#include <opmem/detail/devices.h>

#include <algorithm>
#include <map>

#include "findings/growth/trend.h"
#include "query/details.h"

namespace opmem::fit {
namespace {

// Growth under 64 KiB a step, such as logged losses, is not mentioned unless it fills the card.
constexpr std::int64_t kLeastGrowth = 64 << 10;
constexpr std::int64_t kAssumedSteps = 100'000;
constexpr std::size_t kMostPoints = 64;

using c10_mem::Device;
using BytesByStep = std::map<std::int64_t, std::int64_t>;

// From the first point at or after each of some evenly spaced steps.
std::int64_t rate_of(const BytesByStep& points) {
  if (points.empty()) return 0;
  const std::int64_t last = points.rbegin()->first;
  const std::int64_t stride = (last - points.begin()->first) / std::int64_t{kMostPoints} + 1;
  std::vector<std::int64_t> steps;
  std::vector<std::int64_t> bytes;
  for (auto at = points.begin(); at != points.end(); at = points.lower_bound(at->first + stride)) {
    steps.push_back(at->first);
    bytes.push_back(at->second);
  }
  return report::rate_of_site(steps, bytes, {});
}

std::int64_t bytes_on(Device card, const std::vector<std::int64_t>& by_card) {
  const auto index = static_cast<std::size_t>(card.index());
  return index < by_card.size() ? by_card[index] : 0;
}

BytesByStep held_between(const ProcessResult& result, Device card, std::int64_t after,
                         std::int64_t until) {
  BytesByStep held;
  std::int64_t stage = 0;
  for (const StepSample& sample : result.samples) {
    if (sample.step <= after || sample.step > until) continue;
    if (std::exchange(stage, sample.stage) != sample.stage) held.clear();
    held[sample.step] = bytes_on(card, sample.bytes);
  }
  return held;
}

// The highest bytes in each of some groups of steps, from the second step of the last stage that
// ran before any cut. The first lacks the optimizer's state.
BytesByStep step_peaks(const Report& report, const ProcessResult& result, Device card) {
  const BytesByStep held =
      held_between(result, card, 0, result.cuts.empty() ? result.steps : result.cuts.front().step);
  // With a GAN's two optimizers, the trace counts other steps than the loop does.
  if (held.empty() || report::run_of(report).steps != result.steps || result.largest_batch)
    return {};
  const std::int64_t first = held.begin()->first + 1;
  const std::int64_t last = held.rbegin()->first;
  const std::int64_t group = (last - first) / 32 + 1;
  BytesByStep peaks;
  for (const auto& point : report::curve_of(report, card).points) {
    const std::int64_t end = point.step + group - 1 - (point.step - first) % group;
    if (point.step >= first && end <= last) peaks[end] = std::max(peaks[end], point.bytes);
  }
  return peaks;
}

std::int64_t least_difference(const Report& report, Device card) {
  return std::max<std::int64_t>(report.totals(card).peak / 1000, 1 << 20);
}

struct Forecast {
  const Report& report;
  const ProcessResult& result;
  Device card;
  std::int64_t room;

  std::optional<std::int64_t> job_end() const {
    const auto is_open = [](const Cut& cut) { return cut.skipped == 0; };
    if (result.length != 0) return result.length;
    if (result.is_stopped() || std::any_of(result.cuts.begin(), result.cuts.end(), is_open))
      return std::nullopt;
    return result.steps + result.skipped_steps();
  }

  Trend trend(std::int64_t rate, std::int64_t from_step, std::optional<std::int64_t> end) const {
    const std::int64_t buffered = bytes_on(card, result.buffered);
    const std::int64_t grown = rate * result.steps;
    // The job stops at a step, and may add to its buffer only after that.
    if (buffered >= grown - grown / 20 || std::abs(buffered + rate - grown) < grown / 100) {
      const std::int64_t filled_at = from_step + bytes_on(card, result.buffer_room) / rate;
      end = std::min(end.value_or(filled_at), filled_at);
    }
    const std::int64_t left = room - report.totals(card).peak;
    return {card, rate, left < 0 ? std::nullopt : std::optional(from_step + 1 + left / rate), end,
            std::max(kAssumedSteps, result.steps + result.skipped_steps())};
  }

  // What grew up to a cut would have grown on through the skipped steps.
  std::optional<Trend> across(const Cut& cut, std::int64_t previous_cut) const {
    const BytesByStep held = held_between(result, card, previous_cut, cut.step);
    const std::int64_t rate = rate_of(held);
    if (rate == 0) return std::nullopt;
    const std::int64_t halfway = (held.begin()->second + held.rbegin()->second) / 2;
    const bool ends_with_epoch =
        std::any_of(result.samples.begin(), result.samples.end(), [&](const StepSample& each) {
          return each.step > cut.step && bytes_on(card, each.bytes) < halfway;
        });
    return trend(rate, cut.step,
                 ends_with_epoch && cut.skipped != 0 ? cut.step + cut.skipped : job_end());
  }
};

report::Leaks leaks_on(const Report& report, Device card) {
  const report::Leaks all = report::leaks(report);
  report::Leaks leaks;
  leaks.steps = all.steps;
  leaks.has_retainers = all.has_retainers;
  leaks.has_python = all.has_python;
  for (const report::DeviceLeaks& each : all.devices) {
    if (each.device == card && each.has_steps) leaks.devices = {each};
  }
  return leaks;
}

}  // namespace

// That step is not known, so the card is only sure to be full by the last.
Trend Trend::under_higher_peak(std::int64_t bytes) const {
  Trend trend = *this;
  if (full_by_step && !fills_card()) {
    trend.full_by_step =
        std::max(*full_by_step - bytes / bytes_per_step, last_step.value_or(assumed_steps));
  }
  return trend;
}

std::optional<Trend> find_growth(const Report& report, const ProcessResult& result, Device card,
                                 std::int64_t room) {
  if (result.steps == 0 || result.has_jumped()) return std::nullopt;
  const Forecast forecast{report, result, card, room};
  const report::Leaks leaks = leaks_on(report, card);
  const std::int64_t reached = result.steps + result.skipped_steps();
  std::vector<Trend> trends;
  std::int64_t previous_cut = 0;
  for (const Cut& cut : result.cuts) {
    if (auto trend = forecast.across(cut, std::exchange(previous_cut, cut.step)))
      trends.push_back(*trend);
  }
  if (result.cuts.empty() && !leaks.devices.empty()) {
    const std::int64_t rate = leaks.devices[0].bytes_per_step * leaks.steps / result.steps;
    trends.push_back(forecast.trend(std::max<std::int64_t>(rate, 1), reached, forecast.job_end()));
  } else if (result.is_stopped() && !result.cuts.empty()) {  // As by something in each epoch.
    if (const std::int64_t rate = rate_of(held_between(result, card, previous_cut / 2, reached)))
      trends.push_back(forecast.trend(rate, reached, forecast.job_end()));
  }
  std::erase_if(
      trends, [](auto& each) { return each.bytes_per_step < kLeastGrowth && !each.fills_card(); });
  if (!trends.empty()) {
    const auto filling =
        std::find_if(trends.begin(), trends.end(), std::mem_fn(&Trend::fills_card));
    Trend trend = filling != trends.end() ? *filling : trends.front();
    trend.holders = leaks;
    return trend;
  }
  if (!result.is_stopped() && result.cuts.empty()) return std::nullopt;
  const BytesByStep peaks = step_peaks(report, result, card);
  const std::int64_t rate = rate_of(peaks);
  if (rate == 0 ||
      peaks.rbegin()->second - peaks.begin()->second < 4 * least_difference(report, card))
    return std::nullopt;
  Trend trend = forecast.trend(rate, peaks.rbegin()->first, forecast.job_end());
  trend.is_of_peaks = true;
  return trend;
}

std::optional<Trend> worst_of(const std::vector<Trend>& trends) {
  const auto worst = std::ranges::min_element(trends, {}, [](const Trend& trend) {
    return trend.fills_card() ? trend.full_by_step.value_or(0) : INT64_MAX;
  });
  return worst == trends.end() ? std::nullopt : std::optional(*worst);
}

std::optional<PeakSpread> find_spread(const Report& report, const ProcessResult& result) {
  if ((!result.is_stopped() && result.cuts.empty()) || result.has_jumped()) return std::nullopt;
  const Device card = detail::main_device(report);
  const BytesByStep peaks = step_peaks(report, result, card);
  if (peaks.size() < 2 || !result.phases.empty()) return std::nullopt;
  const auto [low, high] = std::minmax_element(
      peaks.begin(), peaks.end(), [](auto& a, auto& b) { return a.second < b.second; });
  if (high->second - low->second < least_difference(report, card)) return std::nullopt;
  return PeakSpread{peaks.begin()->first, peaks.rbegin()->first, low->second, high->second};
}

}  // namespace opmem::fit
