#include "fit.h"

#include <algorithm>

#include "search.h"
#include "verdict/outside.h"
#include "verdict/stages.h"
#include "verdict/timed_engines.h"

namespace opmem::fit {
namespace {

// For the steps that repeat, in a search's trials, and in the one that finds a job's whole need.
constexpr double kSearchSeconds = 1;
constexpr double kNeedSeconds = 4;
constexpr std::int64_t kStepsPastFailure = 3;

std::optional<Trial> run_unlimited(TrialRequest request, const Trial& failed,
                                   const Listener& listener) {
  request.has_whole_evaluations = failed.has_whole_evaluations;
  request.looks_ahead = failed.result.has_seen_later_steps();
  request.least_steps = failed.result.steps + kStepsPastFailure;
  if (failed.result.has_optimizer) request.seconds = std::min(request.seconds, kNeedSeconds);
  Trial trial = announced_trial(request, {Variant::kUnlimited, {}}, listener);
  if (request.looks_ahead && !trial.traces.empty())  // A run that jumps shows no growth.
    trial.traces.front().growth = failed.traces.front().growth;
  const bool missed_failure =
      !trial.is_complete() && trial.reserved <= request.room_of(trial.result);
  return trial.has_figures() && !missed_failure ? std::optional(trial) : std::nullopt;
}

// Reserved bytes alone cannot say no, since torch gives its cache back when the card is full.
bool fits_with(const Margin& margin, const Answer& answer, const Listener& listener) {
  TrialRequest request = answer.request;
  if (answer.trial.result.serving) return starts_with_high_margin(request, answer.trial);
  request.margin = margin;
  const auto fills_card = [&](const TraceFile& trace) {
    const std::int64_t less_room = answer.request.room() - request.room();
    return std::ranges::any_of(trace.growth, [&](const Trend& trend) {
      return trend.under_higher_peak(less_room).fills_card();
    });
  };
  if (std::any_of(answer.trial.traces.begin(), answer.trial.traces.end(), fills_card)) return false;
  std::int64_t together = 0;  // Processes may share the card.
  for (const CardPeaks& card : answer.trial.cards) {
    std::int64_t sum = 0;
    for (const TraceFile& trace : answer.trial.traces)
      sum += reserved_on(trace, card.device) + margin.context;
    together = std::max(together, sum);
  }
  const auto is_roomy = [&](const Stage& stage) {
    return stage.reserved <= request.capacity - margin.bytes(stage.communicators);
  };
  const std::vector<Stage>& stages = answer.trial.stages;
  if (together - margin.context <= request.room() &&
      std::all_of(stages.begin(), stages.end(), is_roomy))
    return true;
  request.least_steps = answer.trial.result.steps;  // The clock must not end it before the peak.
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

// One value of a search. The largest must fit whichever way the guesses go.
struct Attempt {
  Trial usual;
  Trial heaviest;
  bool is_too_large = false;
  bool may_fit = false;  // It counts as too large only because it is inconclusive.

  bool has_failed() const { return !is_too_large && !heaviest.has_figures(); }
};

Attempt attempt(TrialRequest request, const Progress& progress, const Listener& listener) {
  const Trial usual = announced_trial(request, progress, listener);
  Attempt tried{usual, usual};
  for (const auto end : {virtual_gpu::GuessEnd::kHigh, virtual_gpu::GuessEnd::kLow}) {
    const auto is_branch = [](const Guess& guess) {
      return guess.kind == virtual_gpu::GuessKind::kBranch;
    };
    const std::vector<Guess> guesses = guesses_of(usual);
    // A lower size needs no more memory, but the other side of a branch may.
    const bool may_need_more = end == virtual_gpu::GuessEnd::kHigh
                                   ? varies_at(end, usual)
                                   : std::any_of(guesses.begin(), guesses.end(), is_branch);
    if (tried.heaviest.verdict != Verdict::kFits || !may_need_more) continue;
    request.guess_end = end;
    Trial other = announced_trial(request, progress, listener);
    tried.may_fit = other.verdict == Verdict::kTooLarge;
    if (tried.may_fit || (other.has_figures() && other.reserved > tried.heaviest.reserved))
      tried.heaviest = std::move(other);
  }
  const Verdict of_host = host_need(request, tried.heaviest).verdict();
  const bool is_too_large =
      tried.heaviest.verdict == Verdict::kTooLarge || of_host == Verdict::kTooLarge;
  tried.may_fit |= !is_too_large && (of_host == Verdict::kInconclusive || usual.open_branch ||
                                     cause_in_tight_fit(request, tried.heaviest));
  tried.is_too_large = is_too_large || tried.may_fit;
  return tried;
}

// Each value runs for `seconds`, or for the request's if it fails after a skip.
Answer search_up_to(std::int64_t high, double seconds, const TrialRequest& request,
                    const Range& range, const Listener& listener) {
  Answer answer{request, {}};
  Answer::Search found{range};
  LargestSearch search(range.low, high, request.room());
  while (const std::optional<std::int64_t> value = search.next()) {
    TrialRequest whole = request;
    whole.command = range.command_for(*value, request.command);
    TrialRequest brief = whole;
    brief.seconds = seconds;
    Attempt tried = attempt(brief, {Variant::kAsGiven, value}, listener);
    if (seconds < request.seconds && tried.usual.cause && tried.usual.cause->follows_skip)
      tried = attempt(whole, {Variant::kAsGiven, value, true}, listener);
    if (tried.is_too_large) {
      search.does_not_fit(*value);
      found.may_next_fit = tried.may_fit;
      if (found.largest) continue;
    } else if (!tried.has_failed()) {
      search.fits(*value, tried.heaviest.allocated, tried.heaviest.reserved);
      found.largest = value;
    }
    answer = {std::move(whole), tried.usual};
    found.value = *value;
    if (tried.has_failed()) break;
  }
  answer.search = std::move(found);
  return answer;
}

}  // namespace

Trial announced_trial(TrialRequest request, Progress progress, const Listener& listener) {
  request.variant = progress.variant;
  progress.guess_end = request.guess_end;
  Trial trial = trial_with_reruns(request, [&](const TrialRequest& each, Rerun rerun) {
    Progress started = progress;
    started.rerun = rerun;
    listener(started);
    return run_trial(each, [&](const ProcessResult& running) {
      Progress news = started;
      news.running = &running;
      listener(news);
    });
  });
  progress.result = &trial;
  listener(progress);
  return trial;
}

// Tries other guesses. If it does not fit, finds how much it needs, and whether the allocator is to
// blame. Then judges the host.
Answer examined(Answer answer, const Listener& listener) {
  TrialRequest& request = answer.request;
  const auto at = [&](virtual_gpu::GuessEnd end) {
    request.guess_end = end;
    return request;
  };
  std::optional<Cause> unapplied;  // A run that ran out may have ended before that could show.
  const Listener watch_changes = [&](const Progress& progress) {
    const Trial* const trial = progress.result;
    if (trial != nullptr && trial->cause && trial->cause->kind == Cause::Kind::kChangeNotApplied)
      unapplied = trial->cause;
    listener(progress);
  };
  Bracket found = bracket(
      std::move(answer.trial),
      {[&](auto end) {
         return announced_trial(at(end), {Variant::kAsGiven, {}}, listener);
       },
       [&](auto end, const Trial& failed) { return run_unlimited(at(end), failed, watch_changes); },
       [&](const Trial& trial) { return host_need(request, trial).verdict(); }});
  if (unapplied) found.cause = unapplied;
  answer.trial = std::move(found.trial);
  answer.unlimited = std::move(found.unlimited);
  answer.range = found.range;
  const Trial& shown = answer.shown();
  request.guess_end = found.end;
  request.communicators = shown.result.communicators;
  if (shown.result.serving) use_margin_of(*shown.result.serving, request);
  if (!found.cause) found.cause = cause_in_tight_fit(request, answer.trial);
  if (answer.trial.verdict == Verdict::kFits && !found.cause && request.high_margin)
    answer.fits_high_margin = fits_with(*request.high_margin, answer, listener);
  if (answer.trial.has_run_out() && !found.cause && !answer.trial.result.is_expandable &&
      !shown.result.serving && shown.allocated + shown.outside <= request.room() &&
      shown.allocated != 0) {
    answer.expandable = announced_trial(request, {Variant::kExpandable, {}}, listener);
    found.cause = cause_in_loose_failure(request, *answer.expandable);
    // The program may set the allocator's options itself, in place of ours.
    // And a run's length depends on the clock, so it may have ended before the failure's place.
    const bool missed_failure = answer.expandable->verdict == Verdict::kFits &&
                                answer.expandable->allocated < answer.trial.allocated / 100 * 97;
    if (!answer.expandable->result.is_expandable || missed_failure) answer.expandable.reset();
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
  if (answer.trial.verdict == Verdict::kFits) doubt_unmeasured_samples(answer);
  return answer;
}

void doubt_unmeasured_samples(Answer& answer) {
  for (const TraceFile* const trace : all_traces(answer.shown())) {
    if (const std::optional<Measuring> samples = trace->result.unmeasured) {
      return overrule(answer, Verdict::kInconclusive,
                      Cause{.kind = Cause::Kind::kUnmeasuredSamples, .samples = *samples});
    }
  }
  const std::optional<Shares> shares = answer.shown().shares;
  if (shares && shares->is_uneven && shares->is_partial()) {
    overrule(answer, Verdict::kInconclusive,
             Cause{.kind = Cause::Kind::kUnplayedRanks, .shares = *shares});
  }
}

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
  const double seconds = std::min(request.seconds, kSearchSeconds);
  Answer answer = search_up_to(range.high, seconds, request, range, listener);
  const Answer::Search found = answer.search.value_or(Answer::Search{});
  if (found.largest == found.value && request.steps == 0 && !answer.trial.is_complete()) {
    const Attempt proof = attempt(answer.request, {Variant::kAsGiven, found.value, true}, listener);
    answer.trial = proof.usual;
    if (proof.is_too_large && found.value > range.low) {
      answer = search_up_to(found.value - 1, request.seconds, request, range, listener);
      if (answer.search && answer.search->largest == found.value - 1)
        answer.search->may_next_fit = proof.may_fit;
    } else if (proof.is_too_large || proof.has_failed()) {
      answer.search = {range, found.value};
    }
  }
  return examined(std::move(answer), listener);
}

}  // namespace opmem::fit
