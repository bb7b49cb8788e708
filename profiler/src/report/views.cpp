#include "report/views.h"

#include <fmt/core.h>

#include "replay/replay.h"
#include "report/reconciliation.h"
#include "report/text.h"
#include "report/view_text.h"

namespace opmem {

Breakdown MemoryView::by(std::string_view key) const {
  static const std::map<std::string_view, std::string Attribution::*> kFields = {
      {"op", &Attribution::op},         {"scope", &Attribution::scope},
      {"module", &Attribution::module}, {"line", &Attribution::line},
      {"tag", &Attribution::tag},       {"shape", &Attribution::shape},
      {"source", &Attribution::source}};
  const auto field = kFields.find(key);
  if (field == kFields.end() && key != "role") {
    throw std::invalid_argument(
        fmt::format("unknown key '{}': use op, scope, module, line, role, tag, shape or source",
                    report::printable(key)));
  }
  std::map<std::string_view, std::int64_t> sums;
  for (const Block& block : blocks) {
    const Attribution& owner = *block.attribution;
    sums[field == kFields.end() ? to_string(owner.role) : owner.*field->second] += block.size;
  }
  Breakdown breakdown(sums.begin(), sums.end());
  std::stable_sort(breakdown.begin(), breakdown.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  return breakdown;
}

namespace report {
namespace {

constexpr std::array<const char*, replay::kPhases> kPhaseNames = {"forward", "backward",
                                                                  "optimizer"};

bool is_planned(const State& state, const replay::Block& block) {
  return !block.is_preexisting() && state.origins[block.origin].source() == trace::Source::kPlanned;
}

std::optional<std::int64_t> heap_threshold(const State& state) {
  return replay::note_number(state, replay::notes::kHeapThreshold);
}

class ViewBuilder {
 public:
  ViewBuilder(const State& state, c10_mem::Device device) : state_(state), attributor_(state) {
    view_.device = device;
  }

  Block& add(std::uint64_t address, const replay::Block& block) {
    if (is_planned(state_, block)) view_.planned_bytes += block.size;
    return view_.blocks.emplace_back(Block{.address = address,
                                           .size = block.size,
                                           .requested = block.requested,
                                           .preexisting = block.is_preexisting(),
                                           .reused = block.reused,
                                           .idle_since = {},
                                           .attribution = attributor_.of(block)});
  }

  MemoryView finish() {
    std::sort(view_.blocks.begin(), view_.blocks.end(), [](const Block& a, const Block& b) {
      return std::tie(b.size, a.address) < std::tie(a.size, b.address);
    });
    for (const Block& block : view_.blocks) {
      view_.bytes += block.size;
      if (block.preexisting) view_.preexisting_bytes += block.size;
      if (block.idle) view_.idle_bytes += block.size;
    }
    return std::move(view_);
  }

 private:
  const State& state_;
  Attributor attributor_;
  MemoryView view_;
};

bool has_phases(const replay::DeviceState& device) {
  return device.phase_highs[1].has_value() || device.phase_highs[2].has_value();
}

// "in step 2, backward, LogSoftmaxBackward0 (gpt.py:30)"
std::string describe(const State& state, const replay::Moment& moment, bool with_phase) {
  const replay::Origin& origin = state.origins[moment.origin];
  std::vector<std::string> parts;
  if (state.steps.count > 0) parts.push_back(fmt::format("step {}", moment.step + 1));
  const replay::Phase phase = state.tree.nodes[origin.node].phase;
  if (with_phase) parts.emplace_back(kPhaseNames[static_cast<std::size_t>(phase)]);
  if (origin.node != 0) parts.push_back(short_op(op_of(state, origin)));
  std::string text = parts.empty() ? "" : " in " + join(parts, ", ");
  const std::string line = line_of(state, origin.node, origin.place.stack);
  if (line != kUnknown) text += fmt::format(" ({})", printable(base_name(line)));
  return text;
}

std::string cause_of(const OutOfMemoryReport& report, const Reconciliation& ledger) {
  if (report.fragmentation) {
    return fmt::format("fragmentation: the pool has {} free, but no usable piece is large enough",
                       format_bytes(ledger.cached));
  }
  std::string cause =
      fmt::format("live memory: {} is held", format_bytes(report.held + ledger.unseen));
  if (ledger.cached > 0)
    cause += fmt::format(", and only {} is cached", format_bytes(ledger.cached));
  if (report.requested > report.held + ledger.unseen) cause += "; the request itself is larger";
  return cause;
}

OutOfMemoryReport explain(const State& state, const replay::Failure& failure) {
  const replay::Origin& origin = state.origins[failure.moment.origin];
  const c10_mem::Device device = device_at(origin.device);
  ViewBuilder builder(state, device);
  BlockCounts counts;
  for (const auto& [block, count] : failure.held) {
    counts[builder.add(0, block).attribution.get()] = count;
  }
  MemoryView view = builder.finish();
  view.reconciliation = reconcile(state_of(state, device), device, failure.moment.ledger);

  OutOfMemoryReport report{.device = device,
                           .requested = failure.requested,
                           .op = op_of(state, origin),
                           .line = line_of(state, origin.node, origin.place.stack),
                           .held = view.bytes,
                           .fragmentation = view.reconciliation.cached >= failure.requested,
                           .text = {}};
  report.text = fmt::format("out of memory on {}: asked for {}{}\ncause    {}\n{}", device.str(),
                            format_bytes(failure.requested),
                            describe(state, failure.moment, has_phases(state_of(state, device))),
                            cause_of(report, view.reconciliation),
                            view_text(view, heap_threshold(state), counts));
  return report;
}

}  // namespace

std::vector<c10_mem::Device> devices(const State& state) {
  std::vector<c10_mem::Device> used = {c10_mem::kCPU};
  for (const auto& entry : state.devices) {
    if (entry.first >= 0) used.push_back(device_at(entry.first));
  }
  return used;
}

Process process(const State& state) {
  namespace notes = replay::notes;
  const std::int64_t resident = state_of(state, c10_mem::kCPU).system_high;
  return {replay::note_number(state, notes::kProcess).value_or(0),
          replay::note(state, notes::kHost),
          replay::note(state, notes::kCommand),
          replay::note_number(state, notes::kRank),
          resident < 0 ? std::nullopt : std::optional(resident),
          static_cast<double>(state.time) / 1e9,
          heap_threshold(state)};
}

Totals totals(const State& state, c10_mem::Device device) {
  const replay::DeviceState& d = state_of(state, device);
  return {d.allocated, d.freed, d.allocated - d.freed, d.peak_bytes(), d.allocations, d.frees};
}

std::int64_t planned_at_peak(const State& state, c10_mem::Device device) {
  std::int64_t bytes = 0;
  for_each_peak_block(state_of(state, device),
                      [&](std::uint64_t, const replay::Block& block, bool) {
                        if (is_planned(state, block)) bytes += block.size;
                      });
  return bytes;
}

MemoryView peak(const State& state, c10_mem::Device device) {
  const replay::DeviceState& held = state_of(state, device);
  const bool tracks_uses = replay::has_option(state, "ops");
  ViewBuilder builder(state, device);
  for_each_peak_block(held, [&](std::uint64_t address, const replay::Block& block, bool freed) {
    Block& added = builder.add(address, block);
    // Only an observed tensor's uses are recorded, so nothing else can be called idle.
    added.idle = freed && tracks_uses && block.tensor != 0 &&
                 state.origins[block.origin].source() == trace::Source::kObserved &&
                 std::max(block.ticket, block.last_use) < held.peak.op_ticket;
    if (!added.idle) return;
    added.idle_since =
        block.last_use == 0 ? added.attribution->line : line_of(state, 0, block.last_use_stack);
  });
  MemoryView view = builder.finish();

  for (std::size_t phase = 0; phase < replay::kPhases; ++phase) {
    if (const auto high = held.phase_highs[phase]) {
      view.phases.emplace_back(kPhaseNames[phase], *high + held.found);
    }
  }
  // The driver is asked only at a query, which says nothing of a peak that is past. Nor does a
  // sample between a plan's executions say anything of its peak.
  const bool sampled =
      held.highest_sample && ((device.is_cpu() && view.planned_bytes == 0) ||
                              held.highest_sample->ledger.live == held.peak.ledger.live);
  view.reconciliation = sampled ? reconcile(held, device, *held.highest_sample)
                                : reconcile(held, device, held.peak.ledger);
  if (device.is_cpu()) view.peak_rss_gap = peak_rss_gap(held);
  view.text = fmt::format("{} peak {}{}\n{}", device.str(), format_bytes(view.bytes),
                          held.peak.ticket == 0 ? "" : describe(state, held.peak, has_phases(held)),
                          view_text(view, heap_threshold(state)));
  return view;
}

MemoryView live(const State& state, c10_mem::Device device) {
  const replay::DeviceState& held = state_of(state, device);
  ViewBuilder builder(state, device);
  for (const auto& [key, block] : held.blocks) builder.add(key.address, block);
  MemoryView view = builder.finish();
  view.reconciliation = held.last_sample ? reconcile(held, device, *held.last_sample)
                                         : reconcile(held, device, held.ledger);
  view.text = fmt::format("{} live {} in {} block{}\n{}", device.str(), format_bytes(view.bytes),
                          view.blocks.size(), view.blocks.size() == 1 ? "" : "s",
                          view_text(view, heap_threshold(state)));
  return view;
}

std::vector<OutOfMemoryReport> out_of_memory(const State& state) {
  std::vector<OutOfMemoryReport> reports;
  reports.reserve(state.failures.size());
  for (const replay::Failure& failure : state.failures) reports.push_back(explain(state, failure));
  return reports;
}

}  // namespace report
}  // namespace opmem
