#include "missing_calls.h"

namespace opmem::fit {

void judge_missing_calls(Trial& trial, const ResultPipe& pipe) {
  using enum Cause::Kind;
  if (trial.cause && trial.cause->kind == kRefused) return;
  const bool has_failed = trial.cause && trial.cause->is_failure();
  std::optional<MissingCall> latest;
  for (const auto& [pid, result] : pipe.results()) {
    trial.result.wanted_more_cards |= result.wanted_more_cards;
    for (const MissingCall& each : result.missing) {
      if (has_failed && each.call == result.died_in) {
        trial.cause = Cause{.kind = kMissingCall, .missing = each};
        return;
      }
      if (!each.is_optional) latest = each;
    }
  }
  if (!latest) return;
  const bool fits = trial.verdict != Verdict::kTooLarge;
  trial.cause = Cause{.kind = has_failed ? kMissingCall : kFallback,
                      .bytes = fits ? trial.reserved : -1,
                      .missing = latest};
  trial.verdict = Verdict::kInconclusive;
  trial.filling.reset();
}

}  // namespace opmem::fit
