#include "verdict.h"

#include <opmem/detail/doubts.h>
#include <opmem/detail/notes.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <map>

#include "host.h"
#include "outside.h"

namespace opmem::fit {
namespace {

using Kind = Cause::Kind;
using detail::note_of;

std::int64_t number_noted(const Report& report, const char* key) {
  return std::strtoll(note_of(report, key).c_str(), nullptr, 10);
}

bool has_warning(const Report& report, std::string_view kind) {
  const auto& warnings = report.warnings();
  return std::any_of(warnings.begin(), warnings.end(),
                     [&](const Warning& warning) { return warning.kind == kind; });
}

std::optional<OutOfMemoryReport> card_failure(const Report& report) {
  std::optional<OutOfMemoryReport> latest;
  for (const OutOfMemoryReport& failure : report.out_of_memory()) {
    if (failure.device.is_cuda()) latest = failure;
  }
  return latest;
}

// The fullest of the process's cards, and its peak.
std::pair<std::int64_t, c10_mem::Device> card_peak(const TraceFile& trace) {
  std::pair<std::int64_t, c10_mem::Device> highest{0, c10_mem::kCPU};
  for (const c10_mem::Device card : cards_used(trace)) {
    const std::int64_t peak = trace.report.totals(card).peak + outside_use(trace, card).bytes;
    if (peak > highest.first) highest = {peak, card};
  }
  return highest;
}

bool may_have_used_card(const TraceFile& trace) {
  const Report& report = trace.report;
  return !cards_used(trace).empty() || trace.result.managed != 0 || trace.result.serving ||
         card_failure(report) || has_warning(report, "cuda_allocator_unseen") ||
         has_warning(report, "adapter_failed") || has_warning(report, "not_modelled");
}

bool was_killed_by_us(const Trial& trial, const Report& report) {
  return (trial.result.stop != Stop::kNone || trial.has_commands_left) &&
         has_warning(report, "no_stop_record");
}

// torch recovers from some failures by itself, as when cuDNN takes a smaller workspace, and so do
// some programs. A later error of another kind is then no lack of memory.
bool ran_out(const TraceFile& trace) {
  const ProcessResult& result = trace.result;
  if (outside_failure(trace)) return true;
  if (!card_failure(trace.report)) return false;
  if (result.stop == Stop::kOutOfMemory) return true;
  const std::string type = note_of(trace.report, detail::kExceptionNote);
  const bool was_retrying = !result.retried_at.empty() && result.retried_after == result.steps;
  return !note_of(trace.report, detail::kFailureNote).empty() &&
         (type.empty() || type == "MemoryError" || type == "OutOfMemoryError" || was_retrying);
}

// It may have made do with less, as with a smaller workspace. Or it never checked the status, and
// only a real card's kernels would fail.
std::optional<Cause> cause_in_refusal(const Trial& trial) {
  if (trial.cause || !trial.result.is_native || !trial.failure) return std::nullopt;
  const OutsideUse use = outside_use(trial.traces.front(), trial.device);
  if (!use.took_less) return std::nullopt;
  return Cause{
      .kind = Kind::kWentOnAfterRefusal, .detail = trial.failure->line, .bytes = use.refused};
}

// Why what a process ran says nothing of its job.
std::optional<Cause> cause_in_reach(const ProcessResult& result) {
  if (result.is_unfinished) return Cause{Kind::kUnfinished, result.stopped_at};
  const bool trains_later =
      std::any_of(result.not_run.begin(), result.not_run.end(), std::mem_fn(&CodeBlock::trains));
  if (result.serving && result.serving->stage != Serving::Stage::kReady)
    return Cause{Kind::kEngineNotReady};
  if (result.serving && trains_later) return Cause{Kind::kTrainsAfterEngine, result.stopped_at};
  if (result.steps != 0 || !result.has_ended) return std::nullopt;
  if (result.has_optimizer) return Cause{Kind::kNoStep, result.idle_optimizer};
  if (trains_later) return Cause{Kind::kTrainingNotReached, result.stopped_at};
  return std::nullopt;
}

// What went wrong with the command as a whole, whether or not it used the card.
std::optional<Cause> cause_in_command(const Trial& trial, const Ending& ending) {
  if (trial.result.stop == Stop::kRefused) return Cause{Kind::kRefused, trial.result.stopped_at};
  for (const auto& entry : std::filesystem::directory_iterator(trial.folder->path())) {
    std::string line;
    if (entry.path().filename().native().starts_with(virtual_gpu::kUnprofiledPrefix) &&
        std::getline(std::ifstream(entry.path()), line)) {
      return Cause{Kind::kUnprofiledProcess, line};
    }
  }
  if (ending.signal != 0) return Cause{.kind = Kind::kSignal, .number = ending.signal};
  const bool has_rank_failed = trial.result.stop == Stop::kRankFailed;
  if (ending.status == 0 && !has_rank_failed) return std::nullopt;
  for (const TraceFile& trace : trial.traces) {
    const std::string type = note_of(trace.report, detail::kExceptionNote);
    if (!type.empty()) return Cause{Kind::kException, type, trace.result.rank};
  }
  if (has_rank_failed) return Cause{Kind::kRankFailed, trial.result.stopped_at};
  return Cause{.kind = Kind::kExitStatus, .number = ending.status};
}

// Each process finds its cards empty, so those that ran together are added up here.
std::optional<Cause> cause_in_sharing(const Trial& trial, const TrialRequest& request,
                                      c10_mem::Device card) {
  for (const TraceFile& latest : trial.traces) {
    Cause shared{Kind::kSharedCard};
    for (const TraceFile& trace : trial.traces) {
      const Report& other = trace.report;
      const double seconds =
          (number_noted(latest.report, "started") - number_noted(other, "started")) / 1e9;
      const std::int64_t bytes = reserved_on(trace, card);
      const bool has_ended = seconds > other.process().seconds && !was_killed_by_us(trial, other);
      const bool is_other_rank = trace.result.rank != latest.result.rank;
      if (bytes == 0 || seconds < 0 || has_ended || is_other_rank) continue;
      shared.bytes += bytes + request.margin.context;
      ++shared.number;
    }
    if (shared.number > 1 && shared.bytes > request.capacity) return shared;
  }
  return std::nullopt;
}

std::optional<Cause> cause_in_traces(const Trial& trial, const TrialRequest& request) {
  const detail::Claim claim{
      .device = c10_mem::Device::cuda(0), .is_limit = false, .of_modelled_bytes = true};
  for (const TraceFile& trace : trial.traces) {
    if (was_killed_by_us(trial, trace.report)) continue;
    const bool is_counted = outside_use(trace, card_peak(trace).second).bytes != 0;
    for (const detail::Doubt& doubt : detail::doubts(trace.report, claim)) {
      if (!is_counted || doubt.warning.kind != "cuda_allocator_unseen")
        return Cause{.kind = Kind::kDoubtfulTrace, .doubt = doubt};
    }
  }
  if (trial.result.stop == Stop::kOutOfMemory) return Cause{Kind::kOwnMemoryError};
  for (const TraceFile& trace : trial.traces) {
    if (auto cause = cause_in_reach(trace.result)) return cause;
  }
  for (const CardPeaks& card : trial.cards) {
    auto shared = cause_in_sharing(trial, request, card.device);
    if (shared && request.variant != Variant::kUnlimited) return shared;
  }
  for (const TraceFile& trace : trial.traces) {
    const std::string& line = trace.result.not_modelled;
    if (!line.empty())
      return Cause{trial.reserved == 0 ? Kind::kRefused : Kind::kNotModelled, line};
  }
  if (trial.reserved == 0 && trial.result.managed == 0) return Cause{Kind::kCardUnused};
  return std::nullopt;
}

std::vector<CardPeaks> peaks_of_cards(const Trial& trial) {
  std::map<c10_mem::Device, std::pair<std::int64_t, std::int64_t>> peaks;
  if (trial.device.is_cuda()) peaks[trial.device] = {trial.allocated, trial.reserved};
  for (const TraceFile& trace : trial.traces) {
    for (const c10_mem::Device device : cards_used(trace)) {
      auto& [allocated, reserved] = peaks[device];
      allocated = std::max(allocated, trace.report.totals(device).peak);
      reserved = std::max(reserved, reserved_on(trace, device));
    }
  }
  std::vector<CardPeaks> cards;
  cards.reserve(peaks.size());
  for (const auto& [device, each] : peaks) cards.push_back({device, each.first, each.second});
  return cards;
}

void read_figures(Trial& trial, bool has_run_out) {
  const Report& report = trial.report();
  const TraceFile& trace = trial.traces.front();
  trial.failure = card_failure(report);
  if (!trial.failure) trial.failure = outside_failure(trace);
  const OutOfMemoryReport* const fatal = has_run_out && trial.failure ? &*trial.failure : nullptr;
  trial.device = fatal != nullptr ? fatal->device : card_peak(trace).second;
  if (trial.device.is_cuda()) {
    trial.allocated = std::max(report.totals(trial.device).peak,
                               fatal != nullptr ? fatal->held + fatal->requested : 0);
    trial.reserved = std::max(trial.allocated, reserved_on(trace, trial.device));
    trial.outside = outside_use(trace, trial.device).bytes;
    trial.direct = direct_bytes(trace, trial.device);
  }
  trial.cards = peaks_of_cards(trial);
  ProcessResult judged = trial.traces.front().result;
  if (trial.result.stop != Stop::kNone) {
    judged.stop = trial.result.stop;
    judged.stopped_at = trial.result.stopped_at;
  }
  trial.result = std::move(judged);
}

std::vector<Trend> growth_by_card(const TraceFile& trace, std::int64_t room) {
  std::vector<c10_mem::Device> cards = cards_used(trace);
  std::stable_partition(cards.begin(), cards.end(),
                        [fullest = card_peak(trace).second](auto card) { return card == fullest; });
  std::vector<Trend> trends;
  for (const c10_mem::Device card : cards) {
    if (auto trend =
            find_growth(trace.report, trace.result, card, room - outside_use(trace, card).bytes))
      trends.push_back(std::move(*trend));
  }
  return trends;
}

}  // namespace

void judge(Trial& trial, const TrialRequest& request, const Ending& ending) {
  trial.cause = cause_in_command(trial, ending);
  const bool has_python =
      std::any_of(trial.traces.begin(), trial.traces.end(),
                  [](const TraceFile& trace) { return !trace.result.is_native; });
  read_host_peak(trial);
  std::erase_if(trial.traces, std::not_fn(may_have_used_card));
  if (trial.traces.empty()) {
    if (!trial.cause) trial.cause = Cause{has_python ? Kind::kCardUnused : Kind::kNoCudaMemory};
    return;
  }
  for (TraceFile& trace : trial.traces)
    trace.growth = growth_by_card(trace, request.room_of(trace.result));
  const auto fills_card = [&](const TraceFile& trace) {
    return request.variant != Variant::kUnlimited &&
           std::ranges::any_of(trace.growth, &Trend::fills_card);
  };
  const auto weight = [&](const TraceFile& trace) {
    return std::tuple(ran_out(trace), trace.result.has_declined_to_serve(), fills_card(trace),
                      trace.result.serving.has_value(), card_peak(trace).first, -trace.result.rank);
  };
  std::stable_sort(trial.traces.begin(), trial.traces.end(),
                   [&](auto& a, auto& b) { return weight(a) > weight(b); });
  const bool has_run_out = ran_out(trial.traces.front());
  read_figures(trial, has_run_out);
  const std::int64_t spare =
      std::max<std::int64_t>(request.room_of(trial.result) - trial.reserved, 0);
  trial.paged_out = std::max<std::int64_t>(trial.result.managed - spare, 0);
  trial.host += trial.paged_out;
  if (auto cause = cause_in_refusal(trial)) {
    trial.cause = std::move(cause);
    return;
  }
  if (has_run_out || trial.result.has_declined_to_serve() || fills_card(trial.traces.front())) {
    if (!has_run_out) trial.filling = worst_of(trial.traces.front().growth);
    trial.verdict = Verdict::kTooLarge;
    return trial.cause.reset();
  }
  if (trial.cause) {
    trial.cause->follows_skip =
        std::any_of(trial.traces.begin(), trial.traces.end(), [](auto& each) {
          return each.result.stop == Stop::kTimeSpent || !each.result.cuts.empty() ||
                 !each.result.shortened.empty();
        });
  }
  if (!trial.cause) trial.cause = cause_in_traces(trial, request);
  if (!trial.cause) trial.verdict = Verdict::kFits;
}

}  // namespace opmem::fit
