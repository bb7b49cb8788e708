#include "query/peak_within.h"

#include <fmt/format.h>
#include <opmem/error.h>

#include "query/second_pass.h"
#include "query/views.h"
#include "replay/analyses/peak_within.h"
#include "strings/strings.h"

namespace opmem::report {
namespace {

using replay::analyses::PeakWithin;

replay::Phase parse_phase(const std::string& name) {
  const auto* const found = std::find(kPhaseNames.begin(), kPhaseNames.end(), name);
  if (found == kPhaseNames.end()) {
    throw std::invalid_argument(fmt::format("unknown phase '{}': use one of {}", printable(name),
                                            fmt::join(kPhaseNames, ", ")));
  }
  return static_cast<replay::Phase>(found - kPhaseNames.begin());
}

// What follows the last mark is a step too, if an unfinished one.
void check_step(std::int64_t step, std::int64_t steps) {
  if (steps == 0 && step != 1) {
    throw std::invalid_argument(fmt::format(
        "there is no step {}: no optimizer stepped, and no step was marked with step()", step));
  }
  if (step < 1 || step > steps + 1) {
    throw std::invalid_argument(fmt::format(
        "there is no step {}: steps count from 1, and the profile has {}", step, steps));
  }
}

PeakWithin::Window window_of(const State& state, c10_mem::Device device, const Within& within) {
  if (within.step) check_step(*within.step, state.process.steps);
  if (within.scope) {
    const auto& nodes = state.tree().nodes;
    const auto has_name = [&](const replay::Node& node) {
      return state.dictionary().texts[node.name] == *within.scope;
    };
    if (std::none_of(nodes.begin() + 1, nodes.end(), has_name)) {
      throw std::invalid_argument(
          fmt::format("no scope named '{}' ran in the profile: the table has their names",
                      printable(*within.scope)));
    }
  }
  return {device,
          within.step,
          within.phase ? std::optional(parse_phase(*within.phase)) : std::nullopt,
          within.scope,
          state.process.steps_are_users,
          state.process.setup_end};
}

// The whole profile's peak is known however many events are gone.
bool has_whole_peak(const State& state, const PeakWithin::Window& window) {
  const replay::Moment& moment = DeviceState(state, window.device).peak.highest.moment;
  const replay::Phase phase = phase_of(state, moment);
  return moment.ticket != 0 && !window.scope && window.phase.value_or(phase) == phase &&
         (!window.step || (window.step == moment.step + 1 && phase != replay::Phase::kSetup));
}

}  // namespace

std::string within_text(const Within& within) {
  std::vector<std::string> parts;
  if (within.step) parts.push_back(fmt::format("step {}", *within.step));
  if (within.phase) parts.push_back("phase " + *within.phase);
  if (within.scope) parts.push_back(fmt::format("scope '{}'", printable(*within.scope)));
  return join(parts, ", ");
}

PartPeak peak_within(const detail::ReportData& data, c10_mem::Device device, const Within& within) {
  const PeakWithin::Window window = window_of(data.state, device, within);
  SecondPass pass(data);
  const State& state = pass.state();
  const std::int64_t steps_gone =
      state.process.steps_are_users == window.steps_are_users ? state.process.steps : 0;
  const bool some_are_gone = pass.dropped().events > 0 && within.step.value_or(0) <= steps_gone + 1;
  if (some_are_gone && has_whole_peak(data.state, window)) {
    MemoryView whole = peak(data.state, device);
    if (within.step || within.phase) whole.phases.clear();
    return {.view = std::move(whole), .within = within, .is_whole_peak = true};
  }

  PeakWithin analysis(window, state.dictionary(), state.process, state.position.ticket - 1);
  const replay::Listener listener(&analysis);
  pass.play(&listener);
  analysis.finish();
  if (!analysis.highest && some_are_gone) {
    const std::string kept =
        steps_gone == 0 ? "" : fmt::format(", and are whole from step {} on", steps_gone + 2);
    throw Error(
        fmt::format("the trace no longer holds {}: its events begin after {:.1f} s{}; raise "
                    "max_trace_bytes, or --max-trace, to keep more",
                    within_text(within), static_cast<double>(pass.dropped().until) / 1e9, kept));
  }
  if (!analysis.highest) {
    throw std::invalid_argument(fmt::format("nothing ran in {}", within_text(within)));
  }

  const DeviceState held(data.state, device);
  MemoryView view = view_at(state, device, *analysis.highest);
  view.phases = phase_highs(analysis.phases, held.memory.found);
  view.partial = some_are_gone && view.bytes < held.peak_bytes();
  return {.view = std::move(view),
          .within = within,
          .when = analysis.is_at_start ? std::nullopt
                                       : std::optional(when_of(state, analysis.highest->moment)),
          .lost_until = pass.dropped().until};
}

}  // namespace opmem::report
