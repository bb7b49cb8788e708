// Whether the steps that a trial did not run would fill the card.
#pragma once

#include "findings/growth/leaks.h"
#include "fit/trial/process_result.h"

namespace opmem::fit {

/// A figure that rises with each step.
struct Trend {
  c10_mem::Device card;
  std::int64_t bytes_per_step = 0;
  std::optional<std::int64_t> full_by_step;  ///< Empty if the card is too small already.
  /// The step at which the job ends, a bounded buffer is full, or an epoch's end frees the growth.
  /// Empty if unknown.
  std::optional<std::int64_t> last_step;
  std::int64_t assumed_steps = 0;  ///< In place of an unknown `last_step`.
  bool is_of_peaks = false;        ///< The steps' peaks rise, though they leave no more alive.
  report::Leaks holders = {};

  bool fills_card() const {
    return full_by_step && *full_by_step <= last_step.value_or(assumed_steps);
  }
  /// For a peak that is higher by `bytes`, from some later step on.
  Trend under_higher_peak(std::int64_t bytes) const;
};

/// The peaks of steps that differ, with no trend.
struct PeakSpread {
  std::int64_t first_step;
  std::int64_t last_step;
  std::int64_t low;
  std::int64_t high;
};

/// `room` is what torch may take.
std::optional<Trend> find_growth(const Report& report, const ProcessResult& result,
                                 c10_mem::Device card, std::int64_t room);
/// That which fills its card soonest, or else the first.
std::optional<Trend> worst_of(const std::vector<Trend>& trends);
/// Empty for a process that ran all of its steps.
std::optional<PeakSpread> find_spread(const Report& report, const ProcessResult& result);

}  // namespace opmem::fit
