// Whether a command fits a card, told by running it on the virtual GPU. It prints nothing itself.
#pragma once

#include <functional>

#include "bracket.h"
#include "reruns.h"
#include "verdict/host.h"
#include "verdict/outlook.h"

namespace opmem::fit {

/// The numbers to try in place of "{NAME}" in the command.
struct Range {
  std::string name;
  std::int64_t low = 0;
  std::int64_t high = 0;

  Command command_for(std::int64_t value, Command command) const;
};

struct Answer {
  TrialRequest request;
  Trial trial;  ///< It gives the verdict.
  /// If it does not fit: the whole run with no limit, unless that failed too.
  std::optional<Trial> unlimited = {};
  /// If only its reserved memory does not fit.
  std::optional<Trial> expandable = {};
  /// If it fits with the usual margin: whether it does with the high one too.
  std::optional<bool> fits_high_margin = {};
  /// The trial as it ran, if other guesses or the host have changed its verdict.
  std::optional<Trial> overruled = {};
  std::optional<PeakRange> range = {};
  HostNeed host = {};
  Outlook outlook = {};

  struct Search {
    Range range;
    std::int64_t value = 0;  ///< That of `trial`.
    std::optional<std::int64_t> largest = {};
    bool may_next_fit = false;  ///< The value after `largest` was inconclusive.
  };
  std::optional<Search> search = {};

  /// If it fits: what torch could still reserve.
  std::int64_t headroom() const {
    return std::max<std::int64_t>(request.room() - trial.reserved, 0);
  }

  /// The trial whose figures and trace are shown.
  const Trial& shown() const {
    if (unlimited) return *unlimited;
    return overruled ? *overruled : trial;
  }
};

/// A trial is about to start, has got further, or has ended.
struct Progress {
  Variant variant;
  std::optional<std::int64_t> value;  ///< In a search.
  bool is_proof = false;              ///< The whole run of the value that shorter ones found.
  const ProcessResult* running = nullptr;
  const Trial* result = nullptr;  ///< At its end.
  virtual_gpu::GuessEnd guess_end = virtual_gpu::GuessEnd::kUsual;
  Rerun rerun = Rerun::kNone;
};
using Listener = std::function<void(const Progress&)>;

/// These throw as run_trial does.
Trial announced_trial(TrialRequest request, Progress progress, const Listener& listener);
/// Completes an answer that has only its first trial.
Answer examined(Answer answer, const Listener& listener);
/// Makes the answer inconclusive if a larger batch may be among samples that were not read, or on
/// a rank that was not played.
void doubt_unmeasured_samples(Answer& answer);
Answer check(const TrialRequest& request, const Listener& listener);
Answer find_largest(const TrialRequest& request, const Range& range, const Listener& listener);

}  // namespace opmem::fit
