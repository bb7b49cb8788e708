// Report::advice: one more pass over the trace, each kind's remedies, and the choice among them.
#include "findings/advice/advice.h"

#include <fmt/format.h>
#include <opmem/detail/devices.h>
#include <opmem/error.h>

#include "findings/advice/prescription.h"
#include "query/second_pass.h"
#include "query/views.h"
#include "replay/analyses/historian.h"
#include "replay/analyses/telling_steps.h"
#include "strings/strings.h"

namespace opmem {
namespace report {
namespace advice {
namespace {

using replay::analyses::Historian;

constexpr std::string_view kForwardTime = "more forward time";

// The first failure that no step's end follows.
std::uint64_t last_failure(const State& state, Id device) {
  std::uint64_t ticket = 0;
  for (const replay::analyses::Failure& failure : state.analyses.failures.kept) {
    const replay::Moment& moment = failure.moment;
    if (ticket == 0 && state.process.origins[moment.origin].device == device &&
        moment.step == state.process.steps)
      ticket = moment.ticket;
  }
  return ticket;
}

// The kernel ends a process that takes too much of the CPU's memory, and no allocation fails.
bool was_killed_at_peak(const Report& report, const DeviceState& held) {
  const std::vector<Warning> warnings = report.warnings();
  return held.peak.highest.moment.step == report.data().state.process.steps &&
         std::any_of(warnings.begin(), warnings.end(),
                     [](const Warning& each) { return each.kind == "no_stop_record"; });
}

Historian::Wanted wanted_of(const Report& report, const SecondPass& pass, const DeviceState& held) {
  constexpr std::int64_t kEventsKeptWhole = 300'000;
  const detail::ReportData& data = report.data();
  const replay::ProcessState& whole = data.state.process;
  const replay::analyses::CountedSteps counted(whole);
  Historian::Wanted wanted{held.device,
                           counted,
                           {},
                           last_failure(data.state, held.id),
                           was_killed_at_peak(report, held)};
  const std::int64_t gone = counted.before(pass.state().process);
  const bool has_begun = pass.dropped().events > 0;
  if (whole.steps == 0 || (!has_begun && whole.events < kEventsKeptWhole)) return wanted;

  replay::analyses::TellingSteps steps(held.id, counted, gone + (has_begun ? 2 : 1));
  const replay::Listener listener(&steps);
  SecondPass(data).play(&listener);
  wanted.steps = steps.finish(whole.steps + 1);
  if (has_begun) wanted.steps->erase(gone + 1);
  return wanted;
}

// " in step 2, backward, LogSoftmaxBackward0 (gpt.py:30)", by the first block from that tick on.
std::string ceiling_at(const Program& program, Tick tick) {
  const std::span<const Index> later = program.born_in(tick, kNever);
  if (later.empty() || tick == 0) return "";
  const History::Life& life = program.life(later.front());
  replay::Moment moment;
  moment.ticket = life.block.ticket;
  moment.step = life.step;
  moment.origin = life.block.origin;
  moment.pass = life.pass;
  return describe(program.state, moment);
}

Advice::Row row_of(const Program& program, const Prescribed& chosen, std::int64_t before) {
  const Dose& dose = chosen.remedy->doses[chosen.dose];
  const std::string place = ceiling_at(program, chosen.peak.tick);
  const bool is_bound = program.history.failure != 0;
  const Remedy& remedy = *chosen.remedy;
  const bool is_same = remedy.keeps_results();
  const std::string how = is_same ? dose.how : dose.how + ' ' + remedy.changes;
  const std::string cost = is_same || remedy.cost > Cost::kMoreCalls ? dose.cost : "";
  std::string text =
      fmt::format("{}: peak {}{}, from {}. {}", dose.change, is_bound ? "at least " : "",
                  format_bytes(chosen.peak.bytes), format_bytes(before), how);
  if (!cost.empty()) text += fmt::format(" It costs {}.", cost);
  if (!place.empty() && !is_bound) text += fmt::format(" The peak is then{}.", place);
  return {{remedy.kind, dose.target, chosen.peak.bytes, before - chosen.peak.bytes, text,
           is_same ? "same" : "changed"},
          dose.change,
          cost,
          how,
          is_same};
}

std::string why_nothing(const Search& search) {
  const ProfilerOptions& options = search.program.state.process.options;
  if (!options.with_modules || !options.with_stack)
    return "most advice needs modules and stacks: profile with explain=True";
  return "no change that opmem can predict lowers the peak by 1%";
}

void add_notes(const Search& search, c10_mem::Device device, std::optional<std::int64_t> budget,
               std::int64_t before, Advice& advice) {
  const std::int64_t after = advice.rows.empty() ? before : advice.rows.back().fix.peak;
  advice.meets_budget = budget && after <= *budget && !advice.is_lower_bound;
  if (advice.is_lower_bound) {
    advice.notes.push_back(fmt::format(
        "the step {}, so {}{}",
        search.program.life(search.program.history.failure).block.size == 0 ? "did not finish"
                                                                            : "ran out of memory",
        advice.rows.empty() ? "what the rest of it needs is unknown"
                            : "the rest of it may need more",
        device.is_cuda() ? ": `opmem fit` runs all of it on a virtual GPU" : ""));
  } else if (budget && before <= *budget) {
    advice.notes.push_back(fmt::format("the peak is within {} already", format_bytes(*budget)));
  } else if (advice.rows.empty()) {
    advice.notes.push_back(why_nothing(search));
  } else if (budget && after > *budget) {
    advice.notes.push_back(fmt::format("a budget of {} is out of reach: these changes get to {}",
                                       format_bytes(*budget), format_bytes(after)));
  }
  if (budget && !std::all_of(advice.rows.begin(), advice.rows.end(),
                             std::mem_fn(&Advice::Row::keeps_results)))
    advice.notes.emplace_back(
        "this plan may change the results: the fixes that keep them are not enough");
  const auto names_time = [](const Advice::Row& row) { return row.cost.ends_with(kForwardTime); };
  if (!device.is_cpu() && std::any_of(advice.rows.begin(), advice.rows.end(), names_time))
    advice.notes.emplace_back("forward time is the host's: the kernels' share may be far from it");
  if (const std::string_view by = search.program.obscured_by(); !by.empty()) {
    advice.notes.push_back(
        fmt::format("with {}, changes to the model and its batch cannot be predicted", by));
  }
}

Advice only_note(std::string note) { return {.rows = {}, .notes = {std::move(note)}}; }

// A step that an interrupt cut short has no backward to edit, so whole steps stand for it if they
// get as high.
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

Advice from_trace(const Report& report, const DeviceState& held,
                  std::optional<std::int64_t> budget) {
  const detail::ReportData& data = report.data();
  SecondPass pass(data);
  Historian historian(wanted_of(report, pass, held), pass.state().dictionary(),
                      pass.state().process);
  const replay::Listener listener(&historian);
  pass.play(&listener);
  const Program program(pass.state(), historian.finish());
  if (program.history.overflowed) {
    return only_note(
        "the run is too long for advice: mark its steps with step(), or profile a few");
  }

  Spans spans = spans_of(program.history);
  const auto setup = held.peak.phases.highs[static_cast<std::size_t>(replay::Phase::kSetup)];
  if (setup && pass.dropped().events > 0) spans.push_back({*setup + held.memory.found, -2, -1});
  leave_out_last_step(program, spans);
  const Statements statements(program);
  const Retainers retainers(data.state, held.device);
  Search search{program, statements, retainers, spans, highest_of(spans)};
  std::int64_t before = held.peak_bytes();
  Advice advice{.rows = {}, .notes = {}, .is_lower_bound = program.history.failure != 0};
  if (before - search.peak.bytes >= search.least() && !advice.is_lower_bound) {
    return only_note(
        "the trace no longer holds the whole step of the peak, which advice needs: raise "
        "max_trace_bytes, or profile a few steps");
  }

  for (const auto find :
       {find_drops, find_copies, find_garbage, find_unused_graphs, find_donations,
        find_optimizer_options, find_micro_batches, find_chunks, find_checkpoints})
    find(search);
  // A request that failed has shown the peak so far to be too much.
  const std::int64_t limit = advice.is_lower_bound
                                 ? std::min(budget.value_or(0), before - search.least())
                                 : budget.value_or(0);
  const std::int64_t original = before;
  for (const Prescribed& each :
       budget ? within_budget(search, before, limit) : each_alone(search, before)) {
    advice.rows.push_back(row_of(program, each, before));
    if (budget) before = each.peak.bytes;
  }
  add_notes(search, held.device, budget, original, advice);
  return advice;
}

}  // namespace

std::string more_forward_time(std::int64_t time, std::int64_t forward_time) {
  const double share = static_cast<double>(time) / std::max(static_cast<double>(forward_time), 1.0);
  return fmt::format("{:.0f}% {}", std::clamp(100 * share, 1.0, 100.0), kForwardTime);
}

std::string results_may_change(std::string_view why) {
  return why.empty() ? "" : fmt::format("The results may change: {}.", why);
}

}  // namespace advice

Advice advise(const Report& report, c10_mem::Device device, std::optional<std::int64_t> budget) {
  if (budget && *budget < 0)
    throw std::invalid_argument(fmt::format("budget is {}, and cannot be negative", *budget));
  const detail::ReportData& data = report.data();
  const DeviceState held(data.state, device);
  if (held.peak_bytes() <= 0) return {.rows = {}, .notes = {}, .meets_budget = budget.has_value()};
  if (!data.state.process.note(kImportedNote).empty() && !budget) return {};
  if (!data.state.process.options.with_tensors || !data.state.process.options.ops) {
    Advice none =
        advice::only_note("for advice, profile with explain=True, or `opmem run` with no --light");
    none.meets_budget =
        budget && held.peak_bytes() <= *budget && advice::last_failure(data.state, held.id) == 0;
    return none;
  }
  try {
    return advice::from_trace(report, held, budget);
  } catch (const Error&) {
    return advice::only_note(
        "the trace has moved on since this report was made, so it has no advice");
  }
}

}  // namespace report

std::vector<Fix> Report::advice(std::optional<c10_mem::Device> device,
                                std::optional<std::int64_t> budget) const {
  std::vector<Fix> fixes;
  for (report::Advice::Row& row :
       report::advise(*this, device ? *device : detail::main_device(*this), budget).rows)
    fixes.push_back(std::move(row.fix));
  return fixes;
}

}  // namespace opmem
