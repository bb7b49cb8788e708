// One more pass over the trace, each kind's fixes, and the choice among them.
#include "findings/advice/advice.h"

#include <fmt/format.h>
#include <opmem/detail/notes.h>
#include <opmem/error.h>

#include "findings/advice/inferred_calls.h"
#include "findings/advice/select_fixes.h"
#include "findings/advice/waste/suspects.h"
#include "findings/growth/leaks.h"
#include "query/second_pass.h"
#include "query/views.h"
#include "replay/analyses/history_builder.h"
#include "replay/analyses/representative_steps.h"
#include "replay/analyses/survived_failures.h"

namespace opmem::report {
namespace advice {
namespace {

using replay::analyses::HistoryBuilder;

// The first failure that no step's end follows, and that its model's call did not get over.
std::uint64_t last_failure(const detail::ReportData& data, Id device) {
  const replay::ProcessState& process = data.state.process;
  std::vector<std::uint64_t> tickets;
  for (const replay::analyses::Failure& failure : data.state.analyses.failures.kept) {
    const replay::Moment& moment = failure.moment;
    if (process.origins[moment.origin].device == device && moment.step == process.steps)
      tickets.push_back(moment.ticket);
  }
  if (tickets.empty()) return 0;
  replay::analyses::SurvivedFailures survived;
  const replay::Listener listener(&survived);
  SecondPass(data).play(&listener);
  std::erase_if(tickets, [&](std::uint64_t ticket) { return survived.has(ticket); });
  return tickets.empty() ? 0 : tickets.front();
}

// The kernel ends a process that takes too much of the CPU's memory, and no allocation fails.
bool was_killed_at_peak(const Report& report, const DeviceState& held) {
  return held.peak.highest.moment.step == report.data().state.process.steps &&
         has_warning(report, "no_stop_record");
}

HistoryBuilder::Wanted wanted_of(const Report& report, const SecondPass& pass,
                                 const DeviceState& held) {
  constexpr std::int64_t kEventsKeptWhole = 300'000;
  const detail::ReportData& data = report.data();
  const replay::ProcessState& whole = data.state.process;
  const replay::analyses::CountedSteps counted(whole);
  HistoryBuilder::Wanted wanted{
      held.device, counted, {}, last_failure(data, held.id), was_killed_at_peak(report, held)};
  const std::int64_t gone = counted.before(pass.state().process);
  const bool has_begun = pass.dropped().events > 0;
  if (whole.steps == 0 || (!has_begun && whole.events < kEventsKeptWhole)) return wanted;

  replay::analyses::RepresentativeSteps steps(held.id, counted, gone + (has_begun ? 2 : 1));
  const replay::Listener listener(&steps);
  SecondPass(data).play(&listener);
  wanted.steps = steps.finish(whole.steps + 1);
  if (has_begun) wanted.steps->erase(gone + 1);
  return wanted;
}

// It goes by the first block from that tick on.
When when_at(const Program& program, Tick tick) {
  const std::span<const Index> later = program.born_in(tick, kNever);
  if (later.empty() || tick == 0) return {};
  const History::Life& life = program.life(later.front());
  replay::Moment moment;
  moment.ticket = life.block.ticket;
  moment.step = life.step;
  moment.origin = life.block.origin;
  moment.pass = life.pass;
  return when_of(program.state, moment);
}

// A step that an interrupt cut short has no backward to edit. It is left out if the whole steps
// reach the same peak.
void leave_out_last_step(const Program& program, Spans& spans) {
  const History& history = program.history;
  if (history.failure != 0 || history.steps.empty()) return;
  std::set<Id> trained;
  for (const Index index : program.model_calls()) {
    const History::ModuleCall& call = program.call(index);
    if (call.begin < history.steps.back()) {
      if (program.is_trained(call)) trained.insert(call.stack);
    } else if (trained.contains(call.stack)) {
      const std::int64_t peak = highest_of(spans).bytes;
      spans.push_back({-2 * peak, call.begin, kNever});
      if (highest_of(spans).bytes < peak - peak / 200) spans.pop_back();
      return;
    }
  }
}

// A block is blamed on the first detector that explains it, so the most specific come first.
void find_fixes(Search& search, const State& whole, c10_mem::Device device) {
  Suspects suspects(search, whole, device);
  const auto run = [&](std::initializer_list<void (*)(Search&)> kinds) {
    const std::size_t first = search.fixes.size();
    if (!whole.process.options.with_tensors) return;
    for (const auto find : kinds) find(search);
    suspects.explain_by_fixes(first);
  };
  const auto detect = [&](std::initializer_list<void (*)(Suspects&)> detectors) {
    for (const auto find : detectors) find(suspects);
  };
  run({find_chunks});
  detect({find_misplaced, find_graph_cycles, find_unread, find_attention, find_temporaries,
          find_planned_waste});
  run({find_drops, find_copies, find_garbage, find_unused_graphs, find_donations,
       find_optimizer_options, find_micro_batches, find_checkpoints});
  detect({find_queues, find_recast_weights, find_kept_graphs, find_duplicates, find_gathered,
          find_array_waste, find_unused, find_wide_types, find_disproportions, find_oversized,
          find_long_batches, find_large_calls, find_float32_activations, find_shape_caches});
}

PredictedFix predicted(const Search& search, const Selected& chosen, std::int64_t before) {
  const Fix& fix = *chosen.fix;
  const FixLevel& level = fix.levels[chosen.level];
  const bool is_beyond_peak = fix.saves_beyond_peak != 0;
  const std::int64_t peak = is_beyond_peak ? before : chosen.peak.bytes;
  const auto* const layers = std::get_if<CheckpointLayers>(&level.change);
  const bool is_mistake =
      fix.cost == Cost::kNothing || fix.stops_leak || (layers != nullptr && layers->is_switched_on);
  return {.change = level.change,
          .caveat = fix.caveat,
          .recomputed_share = level.recomputed_share,
          .peak = peak,
          .saves = is_beyond_peak ? fix.saves_beyond_peak : before - peak,
          .when = fix.is_bound ? When{} : when_at(search.program, chosen.peak.tick),
          .range = chosen.range,
          .is_bound = fix.is_bound,
          .is_beyond_peak = is_beyond_peak,
          .names_cause = is_mistake && (is_beyond_peak || before - peak >= before / 10)};
}

// The allocator gives its cache back as the card fills, so that is not why the tensors do not fit.
bool is_cached_beyond_card(const PredictedFix& fix, const Advice& advice) {
  const auto* const waste = std::get_if<Waste>(&fix.change);
  return waste != nullptr && waste->form == Waste::Form::kSegmentPerShape &&
         advice.peak > advice.budget;
}

Advice::Search search_trace(const Report& report, const DeviceState& held, Advice& advice) {
  const detail::ReportData& data = report.data();
  SecondPass pass(data);
  HistoryBuilder builder(wanted_of(report, pass, held), pass.state().dictionary(),
                         pass.state().process);
  const replay::Listener listener(&builder);
  pass.play(&listener);
  const Program program(pass.state(), has_python(data.state)
                                          ? builder.finish()
                                          : with_calls_trimmed(builder.finish()));
  if (program.history.overflowed) return Advice::Search::kRunTooLong;

  Spans spans = spans_of(program.history);
  const auto setup = held.peak.phases.highs[static_cast<std::size_t>(replay::Phase::kSetup)];
  if (setup && pass.dropped().events > 0) spans.push_back({*setup + held.memory.found, -2, -1});
  leave_out_last_step(program, spans);
  const Statements statements(program);
  const Retainers retainers(data.state, held.device);
  Search search{program, statements, retainers, spans, highest_of(spans)};
  if (const Index failure = program.history.failure; failure != 0) {
    advice.last_step = program.life(failure).block.size == 0 ? Advice::LastStep::kKilled
                                                             : Advice::LastStep::kOutOfMemory;
  } else if (advice.peak - search.peak.bytes >= search.least()) {
    return Advice::Search::kPeakStepLost;
  }
  advice.loop = program.loop();
  advice.has_time_estimate = !program.history.estimated_times.empty();
  advice.is_compiled = program.is_compiled();

  find_fixes(search, data.state, held.device);
  advice.shown = search.shown;
  std::int64_t before = advice.peak;
  std::int64_t limit = advice.budget.value_or(0);
  // A request that failed has shown the peak so far to be too much.
  if (advice.is_lower_bound()) limit = std::min(limit, before - search.least());
  const std::vector<Selected> plan =
      advice.budget ? within_budget(search, before, limit) : std::vector<Selected>();
  for (const Selected& each : plan) {
    advice.fixes.push_back(predicted(search, each, before));
    before = each.peak.bytes;
  }
  if (advice.budget &&
      std::ranges::none_of(plan, [](const Selected& each) { return each.fix->stops_leak; })) {
    for (const DeviceLeaks& grown : leaks(report).devices)
      advice.growth_left += grown.device == held.device ? grown.bytes : 0;
  }
  for (const Selected& each : each_alone(search, advice.peak)) {
    // A waste may be the request that failed, which the peak leaves out.
    const bool counts_request = is_waste(*each.fix) && advice.is_lower_bound();
    PredictedFix fix = predicted(
        search, each, counts_request ? std::max(search.peak.bytes, advice.peak) : advice.peak);
    if (!advice.budget) {
      advice.fixes.push_back(std::move(fix));
    } else if (is_cached_beyond_card(fix, advice)) {
      continue;
    } else if ((is_waste(*each.fix) || fix.names_cause) &&
               std::none_of(plan.begin(), plan.end(),
                            [&](const Selected& own) { return own.fix == each.fix; })) {
      advice.others.push_back(std::move(fix));
    }
  }
  std::stable_sort(advice.fixes.begin(), advice.budget ? advice.fixes.begin() : advice.fixes.end(),
                   [](const PredictedFix& a, const PredictedFix& b) { return a.saves > b.saves; });
  return Advice::Search::kDone;
}

}  // namespace
}  // namespace advice

bool can_advise(const Report& report) {
  const ProfilerOptions& options = report.data().state.process.options;
  return options.with_tensors && options.ops;
}

bool is_imported(const Report& report) {
  return !report.data().state.process.note(detail::kImportedNote).empty();
}

Advice advise(const Report& report, c10_mem::Device device, std::optional<std::int64_t> budget) {
  if (budget && *budget < 0)
    throw std::invalid_argument(fmt::format("budget is {}, and cannot be negative", *budget));
  const replay::ProcessState& process = report.data().state.process;
  const DeviceState held(report.data().state, device);
  Advice found{.device = device,
               .budget = budget,
               .peak = held.peak_bytes(),
               .framework = framework_of(report.data().state),
               .options = process.options,
               .is_of_trial = !process.note(detail::kTrialNote).empty()};
  const bool is_other_tools = is_imported(report) && !budget;
  if (found.peak <= 0) return found;
  try {
    found.search = can_advise(report) || is_other_tools ? advice::search_trace(report, held, found)
                                                        : Advice::Search::kNotRecorded;
  } catch (const Error&) {
    found.search = Advice::Search::kTraceReused;
  }
  if (is_other_tools && found.fixes.empty()) found.search = Advice::Search::kNotApplicable;
  return found;
}

}  // namespace opmem::report
