#include "bracket.h"

#include <algorithm>
#include <span>

#include "strings/strings.h"
#include "verdict/stages.h"

namespace opmem::fit {
namespace {

using virtual_gpu::GuessEnd;
using virtual_gpu::GuessKind;

struct EndRun {
  GuessEnd end;
  Trial trial;
  std::optional<Trial> unlimited = {};

  const Trial& shown() const { return unlimited ? *unlimited : trial; }
  bool is_too_large() const { return trial.verdict == Verdict::kTooLarge; }
  bool has_failed() const { return !is_too_large() && !trial.has_figures(); }
};

EndRun with_need(GuessEnd end, Trial trial, const Runner& run) {
  EndRun each{end, std::move(trial)};
  if (each.trial.has_run_out()) each.unlimited = run.unlimited(end, each.trial);
  return each;
}

bool differs_at(GuessEnd end, const Guess& guess) {
  const virtual_gpu::GuessTraits& traits = traits_of(guess.kind);
  return (end != GuessEnd::kHigh && traits.has_low) || (end != GuessEnd::kLow && traits.has_high);
}

// kUsual stands for either end. Sizes come first, as the likelier cause of a change in the peak.
std::vector<Guess> guesses_differing_at(GuessEnd end, const Trial& trial) {
  std::vector<Guess> guesses = guesses_of(trial);
  std::erase_if(guesses, [&](const Guess& guess) { return !differs_at(end, guess); });
  std::stable_partition(guesses.begin(), guesses.end(),
                        [](const Guess& guess) { return guess.kind != GuessKind::kBranch; });
  return guesses;
}

std::string deciding_lines(const Trial& trial) {
  constexpr std::size_t kMaxLines = 3;
  std::vector<std::string> lines;
  for (const Guess& guess : guesses_differing_at(GuessEnd::kUsual, trial)) {
    if (lines.size() < kMaxLines && std::count(lines.begin(), lines.end(), guess.line) == 0)
      lines.push_back(guess.line);
  }
  return report::join(lines, ", ");
}

bool is_fault_of_program(const Trial& failed) {
  using enum Cause::Kind;
  const Cause cause = failed.cause.value_or(Cause{kException});
  return cause.is_failure() || cause.kind == kNoStep || cause.kind == kCardUnused ||
         cause.kind == kUnfinished;
}

// A branch that leads to an error or past every step is not one that the real job takes. A size
// that could not be tried leaves its side of the verdict open.
std::optional<Cause> cause_in_untried_size(const EndRun& failed, const EndRun& highest) {
  if (!highest.is_too_large() && !is_fault_of_program(failed.trial)) return failed.trial.cause;
  const GuessEnd open_end = highest.is_too_large() ? GuessEnd::kLow : GuessEnd::kHigh;
  const bool is_also_open_end =
      failed.end == GuessEnd::kUsual && !varies_at(open_end, highest.trial);
  if (failed.end != open_end && !is_also_open_end) return {};
  const std::vector<Guess> guesses = guesses_differing_at(failed.end, highest.trial);
  if (guesses.empty() || guesses.front().kind == GuessKind::kBranch) return {};
  return Cause{Cause::Kind::kGuessFailed, guesses.front().line};
}

}  // namespace

std::vector<Guess> guesses_of(const Trial& trial) {
  std::vector<Guess> guesses;
  for (const TraceFile* const trace : all_traces(trial)) add_guesses(trace->report, guesses);
  std::erase_if(guesses, [](const Guess& guess) { return guess.kind == GuessKind::kValue; });
  return guesses;
}

bool varies_at(GuessEnd end, const Trial& trial) {
  return !guesses_differing_at(end, trial).empty();
}

Bracket bracket(Trial usual, const Runner& run) {
  std::vector<EndRun> runs;
  runs.push_back(with_need(GuessEnd::kUsual, std::move(usual), run));
  for (const GuessEnd end : {GuessEnd::kHigh, GuessEnd::kLow}) {
    const auto varies = [&](const EndRun& each) { return varies_at(end, each.shown()); };
    if (std::any_of(runs.begin(), runs.end(), varies))
      runs.push_back(with_need(end, run.as_given(end), run));
  }
  const auto failed = std::stable_partition(runs.begin(), runs.end(),
                                            [](const EndRun& each) { return !each.has_failed(); });
  std::stable_sort(runs.begin(), failed, [](const EndRun& a, const EndRun& b) {
    return std::tuple(a.is_too_large(), a.trial.is_lower_bound(), a.shown().allocated) >
           std::tuple(b.is_too_large(), b.trial.is_lower_bound(), b.shown().allocated);
  });
  const EndRun& highest = runs.front();
  Bracket found{highest.end, highest.trial, highest.unlimited, {}, {}};
  if (failed == runs.begin()) return found;

  const auto by_host = [](const EndRun& a, const EndRun& b) {
    return a.shown().host < b.shown().host;
  };
  const auto [least_host, most_host] = std::minmax_element(runs.begin(), failed, by_host);
  if (run.host_verdict(least_host->shown()) != run.host_verdict(most_host->shown()))
    found.cause = Cause{Cause::Kind::kGuessDecides, deciding_lines(most_host->trial)};

  PeakRange range{highest.shown().allocated, highest.shown().allocated};
  for (const EndRun& each : std::span(runs.begin(), failed)) {
    // A run that ran out, and failed with no limit too, did not reach its peak.
    if (each.shown().has_figures()) range.low = std::min(range.low, each.shown().allocated);
    range.low = std::min(range.low, each.trial.unforced.value_or(range.low));
    if (!found.cause && !highest.is_too_large()) found.cause = each.trial.open_branch;
    range.high = std::max(range.high, each.shown().allocated);
  }
  const bool disagree = highest.is_too_large() && !std::prev(failed)->is_too_large();
  // The failing run stopped at its failure, so it lists no later guess.
  if (disagree) {
    const bool has_guessed = varies_at(GuessEnd::kUsual, highest.trial);
    found.cause = Cause{Cause::Kind::kGuessDecides,
                        deciding_lines(has_guessed ? highest.trial : std::prev(failed)->trial)};
  }
  for (auto each = failed; each != runs.end() && !found.cause; ++each)
    found.cause = cause_in_untried_size(*each, highest);
  const std::int64_t least_change = std::max<std::int64_t>(range.high / 200, 1 << 20);
  // The peak of a job that grows says only how far it ran.
  if (disagree || (range.high - range.low >= least_change && !highest.trial.filling))
    found.range = range;
  return found;
}

}  // namespace opmem::fit
