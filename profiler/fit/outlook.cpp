#include "outlook.h"

#include <algorithm>

#include "findings/growth/trend.h"

namespace opmem::fit {
namespace {

// Ignore growth under 64 KiB a step, such as logged losses. As in _virtual_gpu/steps.py.
constexpr std::int64_t kLeastGrowth = 64 << 10;

Trend trend_of(const Trial& trial, std::int64_t room, std::int64_t gain) {
  if (trial.allocated > room) return {gain, std::nullopt};
  return {gain, trial.result.steps + 1 + (room - trial.allocated) / gain};
}

void find_growth(Outlook& outlook, const Trial& trial, std::int64_t room) {
  const report::Leaks all = report::leaks(trial.report());
  for (const report::DeviceLeaks& each : all.devices) {
    if (each.device != trial.device || !each.has_steps || each.bytes_per_step < kLeastGrowth)
      continue;
    outlook.growth = trend_of(trial, room, each.bytes_per_step);
    outlook.leaks.steps = all.steps;
    outlook.leaks.has_retainers = all.has_retainers;
    outlook.leaks.devices = {each};
  }
}

// Batches of random lengths differ from step to step too, so only a trend is carried forward.
void compare_peaks(Outlook& outlook, const Trial& trial, std::int64_t room) {
  constexpr std::int64_t kMostSteps = 8;  // Each takes a pass over the trace.
  if (trial.result.steps < 3 || trial.result.optimizers > 1) return;
  std::vector<std::int64_t> steps;
  std::vector<std::int64_t> peaks;
  try {
    // The first step lacks the optimizer's state.
    for (auto step = std::max<std::int64_t>(trial.result.steps - kMostSteps + 1, 2);
         step <= trial.result.steps; ++step) {
      steps.push_back(step);
      peaks.push_back(trial.report().peak(trial.device, {.step = step}).bytes);
    }
  } catch (const std::exception&) {
    return;  // The trace no longer holds those steps.
  }
  const std::int64_t least = std::max<std::int64_t>(trial.allocated / 1000, 1 << 20);
  const auto [low, high] = std::minmax_element(peaks.begin(), peaks.end());
  if (const std::int64_t gain = report::rate_of_site(steps, peaks, {}); gain >= least) {
    outlook.rise = trend_of(trial, room, gain);
  } else if (*high - *low >= least) {
    outlook.spread = {steps.front(), steps.back(), *low, *high};
  }
}

OtherCards cards_for(const TrialRequest& request, const Trial& unlimited) {
  std::vector<virtual_gpu::Card> cards(virtual_gpu::kCards.begin(), virtual_gpu::kCards.end());
  std::stable_sort(cards.begin(), cards.end(), [](auto& a, auto& b) { return a.bytes < b.bytes; });
  OtherCards found;
  for (const virtual_gpu::Card& card : cards) {
    const std::int64_t room = static_cast<std::int64_t>(card.bytes) - request.margin;
    if (room <= request.room() || room < unlimited.allocated) continue;
    // Before Ampere there is no flash attention, so a run on a later card says little of it.
    const bool lacks_kernels =
        card.architecture.major < 8 && request.machine.card->architecture.major >= 8;
    const bool is_roomy = room >= unlimited.reserved && !lacks_kernels;
    (is_roomy ? found.would_fit : found.might_fit).emplace_back(card.key);
  }
  return found;
}

// Fixes predict allocated bytes, so a twentieth is left for fragments, or what this run wasted.
std::int64_t budget_for(const Trial& unlimited, std::int64_t room) {
  const double share = unlimited.allocated > room - room / 20
                           ? 0.95
                           : static_cast<double>(unlimited.allocated) / unlimited.reserved;
  return static_cast<std::int64_t>(share * room);
}

}  // namespace

Outlook outlook_of(const TrialRequest& request, Verdict verdict, const Trial& shown) {
  Outlook outlook;
  if (!shown.has_figures()) return outlook;
  const bool has_steps_to_come = shown.result.stop == Stop::kEnoughSteps;
  if (has_steps_to_come) find_growth(outlook, shown, request.room());
  if (verdict == Verdict::kFits) {
    if (has_steps_to_come && !outlook.growth) compare_peaks(outlook, shown, request.room());
    if (request.capacity - shown.reserved < kLargestMargin)
      outlook.thin_margin = request.capacity - shown.reserved;
  } else if (verdict == Verdict::kTooLarge) {
    if (!outlook.growth && !shown.is_lower_bound()) outlook.other_cards = cards_for(request, shown);
    outlook.budget = budget_for(shown, request.room());
  }
  return outlook;
}

}  // namespace opmem::fit
