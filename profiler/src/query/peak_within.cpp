// Report::peak for a step, a phase or a scope.
#include "replay/analyses/peak_within.h"

#include <fmt/format.h>
#include <opmem/error.h>

#include "query/second_pass.h"
#include "query/views.h"
#include "render/text/hints.h"
#include "render/text/remarks.h"
#include "render/text/view_text.h"
#include "strings/strings.h"

namespace opmem {
namespace report {
namespace {

using replay::analyses::PeakWithin;

constexpr const char* kKeepMore = "raise max_trace_bytes, or --max-trace, to keep more";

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

std::string window_text(const Within& within) {
  std::vector<std::string> parts;
  if (within.step) parts.push_back(fmt::format("step {}", *within.step));
  if (within.phase) parts.push_back("phase " + *within.phase);
  if (within.scope) parts.push_back(fmt::format("scope '{}'", printable(*within.scope)));
  return join(parts, ", ");
}

// The whole profile's peak is known however many events are gone.
bool has_whole_peak(const State& state, const PeakWithin::Window& window) {
  const replay::Moment& moment = DeviceState(state, window.device).peak.highest.moment;
  const replay::Phase phase = phase_of(state, moment);
  return moment.ticket != 0 && !window.scope && window.phase.value_or(phase) == phase &&
         (!window.step || (window.step == moment.step + 1 && phase != replay::Phase::kSetup));
}

MemoryView peak_within(const detail::ReportData& data, c10_mem::Device device,
                       const Within& within) {
  const PeakWithin::Window window = window_of(data.state, device, within);
  SecondPass pass(data);
  const State& state = pass.state();
  const std::int64_t steps_gone =
      state.process.steps_are_users == window.steps_are_users ? state.process.steps : 0;
  const bool some_are_gone = pass.dropped().events > 0 && within.step.value_or(0) <= steps_gone + 1;
  if (some_are_gone && has_whole_peak(data.state, window)) {
    MemoryView whole = peak(data.state, device);
    if (within.step || within.phase) whole.phases.clear();
    return whole;
  }

  PeakWithin analysis(window, state.dictionary(), state.process, state.position.ticket - 1);
  const replay::Listener listener(&analysis);
  pass.play(&listener);
  analysis.finish();
  if (!analysis.highest && some_are_gone) {
    const std::string kept =
        steps_gone == 0 ? "" : fmt::format(", and are whole from step {} on", steps_gone + 2);
    throw Error(fmt::format("the trace no longer holds {}: its events begin after {:.1f} s{}; {}",
                            window_text(within), static_cast<double>(pass.dropped().until) / 1e9,
                            kept, kKeepMore));
  }
  if (!analysis.highest) {
    throw std::invalid_argument(fmt::format("nothing ran in {}", window_text(within)));
  }

  const DeviceState held(data.state, device);
  MemoryView view = view_at(state, device, *analysis.highest);
  view.phases = phase_highs(analysis.phases, held.memory.found);
  view.partial = some_are_gone && view.bytes < held.peak_bytes();
  view.text = fmt::format(
      "{} peak {}{}\n", device.str(), format_bytes(view.bytes),
      analysis.is_at_start ? " at the start" : describe(state, analysis.highest->moment));
  view.text +=
      labelled("within", fmt::format("{}; the whole profile's peak is {}", window_text(within),
                                     format_bytes(held.peak_bytes())));
  if (view.partial) {
    view.text += labelled(
        "partial",
        fmt::format("the trace no longer holds the first {:.1f} s, which may have been higher: {}",
                    static_cast<double>(pass.dropped().until) / 1e9, kKeepMore));
  }
  view.text += virtual_gpu_line(data.state) + higher_peak_line(data.state, device) +
               view_text(view, process(state).heap_threshold) + hints(state, view);
  return view;
}

}  // namespace
}  // namespace report

MemoryView Report::peak(c10_mem::Device device, const Within& within) const {
  if (!within.step && !within.phase && !within.scope) return peak(device);
  return report::peak_within(*data_, device, within);
}

}  // namespace opmem
