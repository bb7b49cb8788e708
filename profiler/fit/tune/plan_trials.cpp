#include "plan_trials.h"

#include <algorithm>
#include <set>

#include "fit/trial/fork_servers.h"

namespace opmem::fit {
namespace {

constexpr double kWholeProbeSeconds = 4;
constexpr std::int64_t kLeastRepeats = 3;
constexpr std::int64_t kStepsPastLateFailure = 3;

auto find_kind(std::vector<Change>& changes, Change::Kind kind) {
  return std::find_if(changes.begin(), changes.end(),
                      [&](const Change& change) { return change.kind == kind; });
}

// A plain loop's has no phase of its own.
bool is_of_evaluation(const ProcessResult& failed) {
  return failed.failed_in == Phase::kEvaluation ||
         (failed.failed_in == Phase::kNoGrad && failed.job.trainer == JobFacts::Trainer::kNone);
}

// Gathered outputs fill the card over many batches. A batch that is too large does so at once.
bool add_evaluation_change(std::vector<Change>& changes, const ProcessResult& failed) {
  using enum Change::Kind;
  const JobFacts& job = failed.job;
  const auto is_possible = [&](Change::Kind kind) {
    return std::count(job.possible.begin(), job.possible.end(), kind) != 0;
  };
  const bool can_offload =
      is_possible(kEvalOffload) && find_kind(changes, kEvalOffload) == changes.end();
  const bool can_halve = is_possible(kEvalBatch) && job.eval_batch > 1;
  if (can_offload && (failed.batches > 1 || !can_halve)) {
    changes.push_back({kEvalOffload});
  } else if (!can_halve) {
    return false;
  } else if (const auto known = find_kind(changes, kEvalBatch); known != changes.end()) {
    known->number = job.eval_batch / 2;
  } else {
    changes.push_back({kEvalBatch, job.eval_batch / 2});
  }
  return true;
}

// Steps that allocate as many bytes are taken to be alike. 0 if the last ones did not repeat.
std::int64_t last_new_step(const ProcessResult& result) {
  const std::int64_t end = result.cuts.empty() ? result.steps : result.cuts.front().step;
  std::set<double> seen;
  std::int64_t last = 0;
  StepSample before;
  for (const StepSample& sample : result.samples) {
    if (sample.step > end || sample.stage != 0) break;
    const auto bytes = static_cast<double>(sample.requested - before.requested);
    if (seen.insert(bytes / static_cast<double>(sample.step - before.step)).second)
      last = sample.step;
    before = sample;
  }
  return before.step >= last + kLeastRepeats ? last : 0;
}

}  // namespace

PlanTrials::PlanTrials(TrialRequest unchanged, const TuneListener& listener, Tuning& tuning)
    : unchanged_(std::move(unchanged)), listener_(listener), tuning_(tuning) {
  unchanged_.is_silent = true;
  unchanged_.fork_servers = std::make_shared<ForkServers>();
}

Listener PlanTrials::listener_for(const TrialRequest& request) {
  return [this, &request](const Progress& progress) {
    if (progress.running != nullptr) return;
    if (progress.result == nullptr) ++tuning_.trials;
    TrialRequest shown = request;
    shown.variant = progress.variant;
    listener_({shown, tuning_.trials, progress.result});
  };
}

const Answer& PlanTrials::check_unchanged() {
  Answer answer = check(unchanged_, listener_for(unchanged_));
  if (answer.trial.cause && !answer.shown().has_figures()) {
    // Again by itself, which shows the program's own messages and what the sandbox refused.
    TrialRequest alone = unchanged_;
    alone.is_silent = false;
    unchanged_.fork_servers = alone.fork_servers = nullptr;
    answer = check(alone, listener_for(alone));
  }
  answer.request.fork_servers = nullptr;
  if (answer.trial.has_run_out()) doubt_unmeasured_samples(answer);  // No plan could be proved.
  const ProcessResult& failed = answer.trial.result;
  if (failed.steps > kStepsPastLateFailure && failed.failed_in == Phase::kStep)
    unchanged_.least_steps = failed.steps + kStepsPastLateFailure;
  return tuning_.unchanged.emplace(std::move(answer));
}

TrialRequest PlanTrials::request_with(std::vector<Change> changes) const {
  return with_changes(unchanged_, std::move(changes));
}

Trial PlanTrials::probe(const std::vector<Change>& changes, bool is_whole) {
  TrialRequest request = request_with(changes);
  request.guess_end = tuning_.unchanged->request.guess_end;
  request.is_probe = !is_whole;
  request.seconds = std::min(request.seconds, kWholeProbeSeconds);
  return announced_trial(request, {Variant::kUnlimited, {}}, listener_for(request));
}

Answer PlanTrials::judge_whole(const std::vector<Change>& changes) {
  if (changes.empty()) return *tuning_.unchanged;
  TrialRequest request = request_with(changes);
  request.high_margin.reset();
  const Listener listener = listener_for(request);
  Answer answer{request, announced_trial(request, {Variant::kAsGiven, {}}, listener)};
  if (answer.trial.verdict != Verdict::kFits) return answer;
  if (unchanged_.last_new_step == 0) unchanged_.last_new_step = last_new_step(answer.trial.result);
  return examined(std::move(answer), listener);
}

Answer PlanTrials::prove(std::vector<Change> changes, bool was_fragmented) {
  using enum Change::Kind;
  can_expand_ &= !tuning_.unchanged->trial.result.is_expandable;
  const bool starts_expandable = was_fragmented && can_expand_;
  if (starts_expandable) changes.push_back({kExpandableSegments});
  Answer answer = judge_whole(changes);
  while (answer.trial.has_run_out() && !answer.overruled) {
    const Trial& failed = answer.trial;
    const std::int64_t need = failed.failure ? failed.failure->held + failed.failure->requested : 0;
    const bool is_fragmented =
        std::max(failed.allocated, need) + failed.outside <= answer.request.room_of(failed.result);
    if (is_fragmented && can_expand_ && find_kind(changes, kExpandableSegments) == changes.end()) {
      changes.push_back({kExpandableSegments});
    } else if (!is_of_evaluation(failed.result) || !add_evaluation_change(changes, failed.result)) {
      return answer;
    }
    Answer next = judge_whole(changes);
    if (const std::optional<Cause>& cause = next.trial.cause;
        cause && cause->kind == Cause::Kind::kChangeNotApplied &&
        cause->change.kind == kExpandableSegments) {
      tuning_.untried.push_back({changes, *cause});
      changes.pop_back();
      can_expand_ = false;
    } else {
      answer = std::move(next);
    }
  }
  // A later change may have made an earlier one of these needless.
  for (const Change::Kind kind : {kEvalBatch, kEvalOffload, kExpandableSegments}) {
    std::vector<Change> fewer = changes;
    const auto found = find_kind(fewer, kind);
    if (found == fewer.end() || answer.trial.verdict != Verdict::kFits) continue;
    const bool has_failed_without =
        found + 1 == fewer.end() && !(starts_expandable && kind == kExpandableSegments);
    if (has_failed_without) continue;
    fewer.erase(found);
    if (Answer other = judge_whole(fewer); other.trial.verdict == Verdict::kFits) {
      changes = std::move(fewer);
      answer = std::move(other);
    }
  }
  return answer;
}

}  // namespace opmem::fit
