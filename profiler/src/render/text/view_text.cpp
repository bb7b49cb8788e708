#include "render/text/view_text.h"

#include <fmt/core.h>
#include <opmem/detail/notes.h>

#include <algorithm>

#include "query/details.h"
#include "query/views.h"
#include "render/text/holder_table.h"
#include "render/text/remarks.h"

namespace opmem::report {
namespace {

std::string rounding_line(const Reconciliation& r) {
  if (r.rounding == 0) return "";
  const Unit unit(r.reserved);
  return labelled("tensors", fmt::format("{} {} = requested {} + rounding {}", unit(r.allocated),
                                         unit.name(), unit(r.requested), unit(r.rounding)));
}

std::string reserved_line(const Reconciliation& r) {
  if (r.reserved == r.allocated) return "";
  const Unit unit(r.reserved);
  std::string parts;
  for (const auto& [name, bytes] : {std::pair{"not seen allocated", r.unseen},
                                    {"waiting for a stream", r.waiting},
                                    {"free in graphs' and private pools", r.in_private_pools}}) {
    if (bytes != 0) parts += fmt::format(" + {} {}", name, unit(bytes));
  }
  return labelled("reserved", fmt::format("{} {} = tensors {}{} + cached and fragmented {}",
                                          unit(r.reserved), unit.name(), unit(r.allocated), parts,
                                          unit(r.cached - r.waiting - r.in_private_pools)));
}

std::string whole_card_line(const State& state, c10_mem::Device device) {
  const std::string key = detail::kWholeCardNote + std::to_string(device.index());
  const auto bytes = device.is_cuda() ? state.process.note_number(key.c_str()) : std::nullopt;
  if (!bytes) return "";
  return labelled("NVML", format_bytes(*bytes) +
                              " on the whole card at the end, as it does not list this process");
}

std::string system_line(const State& state, const MemoryView& view) {
  const Reconciliation& r = view.reconciliation;
  const c10_mem::Device device = view.device;
  const char* const label = device.is_cpu() ? "RSS" : "NVML";
  if (!r.system || !r.untracked) {
    const std::string of_card = whole_card_line(state, device);
    const bool is_real_card =
        device.is_cuda() && state.process.note(detail::kVirtualGpuNote).empty();
    return of_card.empty() && is_real_card ? labelled(label, "unknown") : of_card;
  }

  const Unit unit(std::max(*r.system, r.reserved));
  std::string text =
      fmt::format("{} {} = {} {}", unit(*r.system), unit.name(),
                  r.reserved == r.allocated ? "tensors" : "reserved", unit(r.reserved));
  if (r.held_at_start) text += " + held at start " + unit(*r.held_at_start);
  std::int64_t rest = *r.untracked - r.held_at_start.value_or(0);
  for (const auto& [name, bytes] : {std::pair{"imports", r.imports},
                                    {"opmem", r.profiler},
                                    {"kept by malloc", r.kept_by_malloc}}) {
    rest -= bytes.value_or(0);
    if (!unit.hides(bytes.value_or(0))) text += fmt::format(" + {} {}", name, unit(*bytes));
  }
  text += rest < 0 ? " - not resident " + unit(-rest) : " + untracked " + unit(rest);
  if (unit(r.allocated) != unit(view.bytes)) text += " (nearest sample)";
  return labelled(label, text);
}

std::string direct_line(const MemoryView& view) {
  constexpr std::size_t kMostLibraries = 4;
  Column sums;
  std::int64_t bytes = 0;
  for (const Block& block : view.blocks) {
    if (block.attribution->source != "direct") continue;
    sums[printable(block.attribution->library)] += block.size;
    bytes += block.size;
  }
  if (bytes == 0) return "";
  Breakdown libraries = largest_first(sums);
  libraries.resize(std::min(libraries.size(), kMostLibraries));
  return labelled(
      "direct",
      fmt::format("{} is taken from CUDA directly, by {}", format_bytes(bytes),
                  sums.size() == 1 ? libraries[0].first : shares(libraries, Unit(bytes))));
}

std::string source_lines(const State& state, const MemoryView& view) {
  const Unit unit(view.bytes);
  std::string text;
  if (view.planned_bytes != 0) {
    text += labelled("planned", fmt::format("{} {} is the compiler's plan, and was not observed",
                                            unit(view.planned_bytes), unit.name()));
  }
  text += direct_line(view);
  const std::string heap = heap_text(state, view);
  return heap.empty() ? text : text + labelled("heap", heap);
}

// "train.py:19, in loss_utils.py:44 fixed_cross_entropy"
std::string place_text(const Place& place) {
  if (place.library_line.empty()) return short_line(place.line);
  return fmt::format("{}{} {}", place.line.empty() ? "" : short_line(place.line) + ", in ",
                     short_line(place.library_line), printable(place.library_function));
}

std::string peak_heading(const MemoryView& peak, const std::string& when) {
  return fmt::format("{} peak {}{}\n", peak.device.str(), format_bytes(peak.bytes), when);
}

}  // namespace

std::string short_op(std::string_view op) {
  for (const std::string_view prefix : {"autograd::engine::evaluate_function: ", "aten::"}) {
    if (op.starts_with(prefix)) op.remove_prefix(prefix.size());
  }
  return printable(op);
}

std::string when_text(const When& when, bool is_brief) {
  const std::string place = place_text(when.place);
  std::vector<std::string> parts;
  if (when.step) parts.push_back(fmt::format("step {}", *when.step));
  if (!when.phase.empty()) parts.push_back(when.phase);
  if (!when.op.empty() && (!is_brief || place.empty())) parts.push_back(short_op(when.op));
  return (parts.empty() ? "" : " in " + join(parts, ", ")) +
         (place.empty() ? "" : " (" + place + ')');
}

std::string shares(const Breakdown& parts, const Unit& unit) {
  std::vector<std::string> cells;
  for (const auto& [name, bytes] : parts) {
    if (!unit.hides(bytes)) cells.push_back(name + ' ' + unit(bytes));
  }
  return join(cells, " | ") + ' ' + unit.name();
}

Breakdown known_roles(const MemoryView& view) {
  Breakdown roles = view.by("role");
  if (roles.size() == 1 && roles[0].first == to_string(Role::kOther)) roles.clear();
  return roles;
}

std::string heap_text(const State& state, const MemoryView& view) {
  const std::optional<std::int64_t> threshold = heap_threshold(state);
  if (!threshold || !view.device.is_cpu()) return "";
  std::int64_t heap = 0;
  for (const auto& [source, bytes] : view.by("source")) heap += source == "heap" ? bytes : 0;
  const Unit unit(view.bytes);
  return fmt::format("{} {} is from malloc{}", unit(heap), unit.name(),
                     *threshold == 0
                         ? ""
                         : fmt::format("; blocks under {} are left out", format_bytes(*threshold)));
}

std::string beyond_tensors(const State& state, const MemoryView& view) {
  const Reconciliation& r = view.reconciliation;
  const bool caches_much = r.reserved - r.allocated > r.reserved / 20;
  return (caches_much ? reserved_line(r) : "") +
         (r.system ? system_line(state, view) : whole_card_line(state, view.device)) +
         source_lines(state, view);
}

std::string view_lines(const State& state, const MemoryView& view) {
  const Unit unit(view.bytes);
  std::string text;
  if (view.phases.size() > 1) text += labelled("phases", shares(view.phases, unit));
  text += rounding_line(view.reconciliation) + reserved_line(view.reconciliation);
  text += system_line(state, view) + source_lines(state, view);
  const Breakdown roles = known_roles(view);
  return roles.empty() ? text : text + labelled("roles", shares(roles, unit));
}

std::string usual_rows(const MemoryView& view, const BlockCounts& counts) {
  return holder_table(holder_rows(view, {}, counts), Unit(view.bytes));
}

std::string live_heading(const MemoryView& live) {
  return fmt::format("{} live {} in {}", live.device.str(), format_bytes(live.bytes),
                     counted(std::ssize(live.blocks), "block"));
}

std::string live_view_text(const State& state, const MemoryView& live, const std::string& rows) {
  return live_heading(live) + '\n' + virtual_gpu_line(state) + more_live_line(state, live.device) +
         view_lines(state, live) + rows + hints(state, live);
}

std::string peak_view_text(const State& state, const MemoryView& peak, const std::string& rows) {
  return peak_heading(peak, when_text(when_of_peak(state, peak.device))) + virtual_gpu_line(state) +
         higher_peak_line(state, peak.device) + pool_peak_line(state, peak.device) +
         view_lines(state, peak) + rows + hints(state, peak);
}

std::string peak_view_text(const State& state, const PartPeak& peak, const std::string& rows) {
  const MemoryView& view = peak.view;
  if (peak.is_whole_peak) return peak_view_text(state, view, rows);
  std::string text = peak_heading(view, peak.when ? when_text(*peak.when) : " at the start");
  text +=
      labelled("within", fmt::format("{}; the whole profile's peak is {}", within_text(peak.within),
                                     format_bytes(DeviceState(state, view.device).peak_bytes())));
  if (view.partial) {
    text += labelled(
        "partial",
        fmt::format("the trace no longer holds the first {:.1f} s, which may have been higher: "
                    "raise max_trace_bytes, or --max-trace, to keep more",
                    static_cast<double>(peak.lost_until) / 1e9));
  }
  return text + virtual_gpu_line(state) + higher_peak_line(state, view.device) +
         view_lines(state, view) + rows + hints(state, view);
}

}  // namespace opmem::report
