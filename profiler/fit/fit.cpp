#include "fit.h"

#include <algorithm>

#include "search.h"
#include "timed_engines.h"

namespace opmem::fit {
namespace {

// For the steps that repeat, in a search's trials, and in the one that finds a job's whole need.
constexpr double kSearchSeconds = 1;
constexpr double kNeedSeconds = 4;
constexpr std::int64_t kStepsPastFailure = 3;

Trial announced_trial(TrialRequest request, Progress progress, const Listener& listener) {
  request.variant = progress.variant;
  progress.guess_end = request.guess_end;
  listener(progress);
  Trial trial = run_trial(request, [&](const ProcessResult& running) {
    Progress news = progress;
    news.running = &running;
    listener(news);
  });
  progress.result = &trial;
  listener(progress);
  return trial;
}

std::optional<Trial> run_unlimited(TrialRequest request, const Trial& failed,
                                   const Listener& listener) {
  request.least_steps = failed.result.steps + kStepsPastFailure;
  if (failed.result.has_optimizer) request.seconds = std::min(request.seconds, kNeedSeconds);
  Trial trial = announced_trial(request, {Variant::kUnlimited, {}}, listener);
  const bool missed_failure =
      !trial.is_complete() && trial.reserved <= request.room_of(trial.result);
  return trial.has_figures() && !missed_failure ? std::optional(trial) : std::nullopt;
}

// Reserved bytes alone cannot say no, since torch gives its cache back when the card is full.
bool fits_with(const Margin& margin, const Answer& answer, const Listener& listener) {
  TrialRequest request = answer.request;
  request.margin = margin;
  const auto fills_card = [&](const TraceFile& trace) {
    const auto growth =
        trace.growth ? find_growth(trace.report, trace.result, request.room()) : std::nullopt;
    return growth && growth->fills_card();
  };
  if (std::any_of(answer.trial.traces.begin(), answer.trial.traces.end(), fills_card)) return false;
  if (answer.trial.reserved <= request.room()) return true;
  return announced_trial(request, {Variant::kHighMargin, {}}, listener).verdict == Verdict::kFits;
}

void overrule(Answer& answer, Verdict verdict, std::optional<Cause> cause) {
  answer.overruled = answer.trial;
  answer.trial.verdict = verdict;
  answer.trial.cause = std::move(cause);
  answer.trial.failure.reset();
  answer.trial.filling.reset();
  answer.fits_high_margin.reset();
}

// Tries other guesses. If it does not fit, finds how much it needs, and whether the allocator is to
// blame. Then judges the host.
Answer examined(Answer answer, const Listener& listener) {
  TrialRequest& request = answer.request;
  const auto at = [&](virtual_gpu::GuessEnd end) {
    request.guess_end = end;
    return request;
  };
  Bracket found = bracket(
      std::move(answer.trial),
      {[&](auto end) {
         return announced_trial(at(end), {Variant::kAsGiven, {}}, listener);
       },
       [&](auto end, const Trial& failed) { return run_unlimited(at(end), failed, listener); }});
  answer.trial = std::move(found.trial);
  answer.unlimited = std::move(found.unlimited);
  answer.range = found.range;
  const Trial& shown = answer.shown();
  request.guess_end = found.end;
  request.communicators = shown.result.communicators;
  if (!found.cause) found.cause = cause_in_tight_fit(request, answer.trial);
  if (answer.trial.verdict == Verdict::kFits && !found.cause && request.high_margin)
    answer.fits_high_margin = fits_with(*request.high_margin, answer, listener);
  if (answer.trial.has_run_out() && !found.cause && !is_expandable_set() &&
      shown.allocated + shown.outside <= request.room() && shown.allocated != 0) {
    answer.expandable = announced_trial(request, {Variant::kExpandable, {}}, listener);
    found.cause = cause_in_loose_failure(request, *answer.expandable);
  }
  answer.outlook = outlook_of(request, answer.trial.verdict, shown);
  answer.host = host_need(request, shown);
  const Verdict of_host = answer.host.verdict();
  if (of_host == Verdict::kTooLarge &&
      (answer.trial.verdict == Verdict::kFits || answer.trial.is_lower_bound() || found.cause)) {
    overrule(answer, of_host, {});
  } else if (found.cause) {
    overrule(answer, Verdict::kInconclusive, found.cause);
  } else if (of_host == Verdict::kInconclusive && answer.trial.verdict == Verdict::kFits) {
    overrule(answer, of_host,
             Cause{Cause::Kind::kSharedHost, "", answer.host.ranks, answer.host.rank_bytes});
  }
  return answer;
}

// The largest value must fit whichever way the guesses go.
Trial at_high_guess(TrialRequest request, Trial usual, std::int64_t value,
                    const Listener& listener) {
  request.guess_end = virtual_gpu::GuessEnd::kHigh;
  if (usual.verdict != Verdict::kFits || !varies_at(request.guess_end, usual)) return usual;
  Trial high = announced_trial(request, {Variant::kAsGiven, value}, listener);
  const bool needs_more =
      high.verdict == Verdict::kTooLarge || (high.has_figures() && high.reserved > usual.reserved);
  return needs_more ? high : usual;
}

Answer search_up_to(std::int64_t high, const TrialRequest& request, const Range& range,
                    const Listener& listener) {
  Answer answer{request, {}};
  Answer::Search found{range};
  LargestSearch search(range.low, high, request.room());
  while (const std::optional<std::int64_t> value = search.next()) {
    TrialRequest one = request;
    one.command = range.command_for(*value, request.command);
    Trial trial = announced_trial(one, {Variant::kAsGiven, value}, listener);
    const Trial usual = trial;
    trial = at_high_guess(one, std::move(trial), *value, listener);
    const bool is_tight = cause_in_tight_fit(one, trial).has_value();
    const bool is_too_large = is_tight || trial.verdict == Verdict::kTooLarge ||
                              host_need(one, trial).verdict() != Verdict::kFits;
    const bool has_failed = !is_too_large && !trial.has_figures();
    if (is_too_large) {
      search.does_not_fit(*value);
      found.may_next_fit = is_tight;
      if (found.largest) continue;
    } else if (!has_failed) {
      search.fits(*value, trial.allocated, trial.reserved);
      found.largest = value;
    }
    answer = {std::move(one), usual};
    found.value = *value;
    if (has_failed) break;
  }
  answer.search = std::move(found);
  return answer;
}

}  // namespace

Command Range::command_for(std::int64_t value, Command command) const {
  const std::string mark = '{' + name + '}';
  for (std::string& word : command) {
    for (std::size_t at = 0; (at = word.find(mark, at)) != std::string::npos;)
      word.replace(at, mark.size(), std::to_string(value));
  }
  return command;
}

Answer check(const TrialRequest& request, const Listener& listener) {
  return examined({request, announced_trial(request, {Variant::kAsGiven, {}}, listener)}, listener);
}

Answer find_largest(const TrialRequest& request, const Range& range, const Listener& listener) {
  TrialRequest brief = request;
  brief.seconds = std::min(request.seconds, kSearchSeconds);
  Answer answer = search_up_to(range.high, brief, range, listener);
  answer.request.seconds = request.seconds;
  const std::int64_t value = answer.search.value_or(Answer::Search{}).value;
  const bool has_fitted = answer.trial.has_figures() && answer.trial.verdict != Verdict::kTooLarge;
  if (has_fitted && request.steps == 0 && !answer.trial.is_complete()) {
    answer.trial = announced_trial(answer.request, {Variant::kAsGiven, value, true}, listener);
    if (answer.trial.verdict == Verdict::kTooLarge && value > range.low) {
      answer = search_up_to(value - 1, request, range, listener);
    } else if (answer.trial.verdict == Verdict::kTooLarge || !answer.trial.has_figures()) {
      answer.search = {range, value};
    }
  }
  return examined(std::move(answer), listener);
}

}  // namespace opmem::fit
