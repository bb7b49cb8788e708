// What a trial suggests beyond its verdict: about later steps, other cards and a target for fixes.
#pragma once

#include "findings/growth/leaks.h"
#include "trial.h"

namespace opmem::fit {

/// A figure that rises with each step.
struct Trend {
  std::int64_t bytes_per_step = 0;
  std::optional<std::int64_t> full_by_step;  ///< Empty if the card is too small already.
};

/// The peaks of steps that differ, with no trend.
struct PeakSpread {
  std::int64_t first_step;
  std::int64_t last_step;
  std::int64_t low;
  std::int64_t high;
};

/// Known cards that are larger. Their kernels and workspaces differ, so this is no verdict.
struct OtherCards {
  std::vector<std::string> would_fit;
  std::vector<std::string> might_fit;
};

struct Outlook {
  std::optional<Trend> growth;  ///< Of what each step leaves alive.
  report::Leaks leaks;          ///< The holders of that growth.
  std::optional<Trend> rise;    ///< Of the steps' peaks, if nothing is left alive.
  std::optional<PeakSpread> spread;
  std::optional<OtherCards> other_cards;
  /// What is left for the margin, if real cards have been seen to take more.
  std::optional<std::int64_t> thin_margin;
  /// The allocated peak that fixes must reach, if it does not fit.
  std::optional<std::int64_t> budget;
};

/// The most that was seen outside torch's allocator: docs/fit.md has the sources.
inline constexpr std::int64_t kLargestMargin = std::int64_t{3564} << 20;

/// `shown` is the trial that gave the verdict, or the one with no limit that followed it.
Outlook outlook_of(const TrialRequest& request, Verdict verdict, const Trial& shown);

}  // namespace opmem::fit
