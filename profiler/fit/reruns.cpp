#include "reruns.h"

#include <algorithm>

#include "strings/strings.h"

namespace opmem::fit {
namespace {

const ProcessResult* find_process(const Trial& trial, auto test) {
  const auto found = std::find_if(trial.traces.begin(), trial.traces.end(),
                                  [&](const TraceFile& trace) { return test(trace.result); });
  return found != trial.traces.end() ? &found->result : nullptr;
}

const ProcessResult* with_partial_outputs(const Trial& trial) {
  if (trial.verdict != Verdict::kFits) return nullptr;
  return find_process(trial, [](auto& result) { return !result.partial_outputs.empty(); });
}

bool has_failed_after_shortening(const Trial& trial) {
  return trial.cause && trial.cause->is_failure() &&
         find_process(trial, [](auto& result) { return !result.shortened.empty(); }) != nullptr;
}

// `block` is a CodeBlock or an OpenBranch.
bool has_run(const ProcessResult& result, const auto& block) {
  return std::any_of(result.lines_run.begin(), result.lines_run.end(), [&](const LinesRun& each) {
    return each.file == block.file &&
           std::find(each.lines.begin(), each.lines.end(), block.first_line) != each.lines.end();
  });
}

// A run that jumps shows no growth of its own, so the first's comes on top of its peaks.
std::vector<Trend> growth_under(const TraceFile& later, const Trial& first) {
  std::vector<Trend> trends;
  for (const TraceFile& other : first.traces) {
    if (other.report.process().command != later.report.process().command) continue;
    for (const Trend& trend : other.growth) {
      const std::int64_t rise =
          later.report.totals(trend.card).peak - other.report.totals(trend.card).peak;
      if (!trend.is_of_peaks)
        trends.push_back(trend.under_higher_peak(std::max<std::int64_t>(rise, 0)));
    }
  }
  return trends;
}

void credit_first_run(Trial& later, const Trial& first, bool has_limit) {
  const auto has_first_run = [&](const CodeBlock& block) {
    return find_process(first, [&](const ProcessResult& result) {
             return std::any_of(result.not_run.begin(), result.not_run.end(), [&](auto& each) {
               return each.file == block.file && each.first_line == block.first_line;
             });
           }) == nullptr;
  };
  for (TraceFile& trace : later.traces) {
    std::erase_if(trace.result.not_run, has_first_run);
    if (auto trends = growth_under(trace, first); !trends.empty()) trace.growth = std::move(trends);
    const std::optional<Trend> worst = worst_of(trace.growth);
    if (has_limit && later.verdict == Verdict::kFits && worst && worst->fills_card()) {
      later.verdict = Verdict::kTooLarge;
      later.filling = worst;
    }
  }
}

void credit_later_steps(Trial& trial, const Trial& later) {
  for (TraceFile& trace : trial.traces) {
    ProcessResult& result = trace.result;
    for (const TraceFile& other : later.traces) {
      if (!other.result.has_seen_later_steps()) continue;
      if (!result.has_schedule && result.open_branches.empty()) continue;
      std::erase_if(result.not_run, [&](auto& block) { return has_run(other.result, block); });
      if (other.report.process().command != trace.report.process().command) continue;
      if (result.has_schedule && result.visits.empty()) result.visits = other.result.visits;
      result.draws = other.result.draws;
      result.taken_branches = other.result.taken_branches;
      if (other.result.idle_optimizer.empty()) result.idle_optimizer.clear();
    }
  }
  trial.result.visits = trial.traces.front().result.visits;
  trial.result.draws = trial.traces.front().result.draws;
  trial.result.idle_optimizer = trial.traces.front().result.idle_optimizer;
}

// Its figures count only if they are clearly higher, since the first trial ran more of the job.
bool needs_more(const Trial& later, const Trial& first) {
  if (find_process(later, std::mem_fn(&ProcessResult::has_seen_later_steps)) == nullptr)
    return false;
  const bool fills_a_card =
      first.verdict == Verdict::kFits &&
      std::ranges::any_of(later.traces, [&](const TraceFile& trace) {
        return std::ranges::any_of(growth_under(trace, first), &Trend::fills_card);
      });
  return later.has_run_out() ||
         (later.verdict == Verdict::kFits &&
          (fills_a_card || later.allocated > first.allocated + first.allocated / 100));
}

// Those that neither took. Of the later one's, only those in code that the first never came to.
std::vector<OpenBranch> open_branches(const Trial& first, const Trial& later) {
  std::vector<OpenBranch> found;
  for (const TraceFile& trace : first.traces) {
    for (const OpenBranch& branch : trace.result.open_branches) {
      const auto has_taken = [&](const ProcessResult& result) { return has_run(result, branch); };
      if (branch.first_line == branch.line || find_process(later, has_taken) == nullptr)
        found.push_back(branch);
    }
  }
  for (const TraceFile& trace : later.traces) {
    for (const OpenBranch& branch : trace.result.open_branches) {
      const auto is_around = [&](const CodeBlock& block) {
        return block.file == branch.file && block.first_line <= branch.line &&
               branch.line <= block.last_line;
      };
      const auto has_missed = [&](const ProcessResult& result) {
        return std::any_of(result.not_run.begin(), result.not_run.end(), is_around);
      };
      if (find_process(first, has_missed) != nullptr) found.push_back(branch);
    }
  }
  return found;
}

// The trial that counts, of one and another that looked further.
Trial higher_of(Trial first, Trial later, const TrialRequest& request) {
  if (needs_more(later, first)) {
    later.effects = std::move(first.effects);
    credit_first_run(later, first, request.variant != Variant::kUnlimited);
    return later;
  }
  if (later.verdict == Verdict::kFits) credit_later_steps(first, later);
  return first;
}

// A real job may never take them, so they widen its range, and never say that it does not fit.
Trial with_branches(Trial trial, Trial forced, const TrialRequest& request) {
  const ProcessResult* const taker =
      find_process(forced, [](auto& result) { return !result.taken_branches.empty(); });
  if (taker == nullptr) return trial;
  const Cause cause{Cause::Kind::kBranchDecides, report::join(taker->taken_branches, " and ")};
  forced.unforced = trial.allocated;
  Trial higher = higher_of(trial, std::move(forced), request);
  if (higher.verdict == Verdict::kFits) return higher;
  trial.open_branch = cause;
  if (request.variant != Variant::kAsGiven) {
    trial.verdict = Verdict::kInconclusive;
    trial.cause = cause;
  }
  return trial;
}

}  // namespace

Trial trial_with_reruns(TrialRequest request,
                        const std::function<Trial(const TrialRequest&, Rerun)>& run) {
  Trial trial = run(request, Rerun::kNone);
  if (request.is_probe || request.looks_ahead) return trial;
  if (!request.has_whole_evaluations &&
      (with_partial_outputs(trial) != nullptr || has_failed_after_shortening(trial))) {
    request.has_whole_evaluations = true;
    trial = run(request, Rerun::kWholeEvaluations);
  }
  trial.has_whole_evaluations = request.has_whole_evaluations;
  if (const ProcessResult* const partial = with_partial_outputs(trial)) {
    trial.cause = Cause{Cause::Kind::kPartialOutputs, partial->partial_outputs};
    trial.verdict = Verdict::kInconclusive;
  }
  // Peaks that rise may follow a schedule, which has an end.
  const bool is_open =
      trial.verdict == Verdict::kFits || (trial.filling && trial.filling->is_of_peaks);
  // A save at a later step could rotate real checkpoints away.
  if (!is_open || request.has_real_writes()) return trial;
  request.looks_ahead = true;
  const bool has_schedule =
      find_process(trial, std::mem_fn(&ProcessResult::has_schedule)) != nullptr;
  Trial later = has_schedule ? run(request, Rerun::kLookAhead) : Trial{};
  request.branches = open_branches(trial, later);
  trial = higher_of(std::move(trial), std::move(later), request);
  const bool is_other_guess =
      request.variant == Variant::kAsGiven && request.guess_end != virtual_gpu::GuessEnd::kUsual;
  if (trial.verdict != Verdict::kFits || request.branches.empty() || is_other_guess ||
      request.variant == Variant::kUnlimited) {
    return trial;
  }
  return with_branches(std::move(trial), run(request, Rerun::kBranches), request);
}

}  // namespace opmem::fit
