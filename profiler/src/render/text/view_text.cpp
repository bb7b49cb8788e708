#include "render/text/view_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "query/details.h"
#include "render/text/holder_table.h"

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

std::string system_line(const MemoryView& view) {
  const Reconciliation& r = view.reconciliation;
  const c10_mem::Device device = view.device;
  const char* const label = device.is_cpu() ? "RSS" : "NVML";
  if (!r.system || !r.untracked) return device.is_cuda() ? labelled(label, "unknown") : "";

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

std::string source_lines(const MemoryView& view, std::optional<std::int64_t> heap_threshold,
                         const Unit& unit) {
  std::string text;
  if (view.planned_bytes != 0) {
    text += labelled("planned", fmt::format("{} {} is the compiler's plan, and was not observed",
                                            unit(view.planned_bytes), unit.name()));
  }
  if (!heap_threshold || !view.device.is_cpu()) return text;
  std::int64_t heap = 0;
  for (const auto& [source, bytes] : view.by("source")) heap += source == "heap" ? bytes : 0;
  const std::string left_out = *heap_threshold == 0 ? ""
                                                    : fmt::format("; blocks under {} are left out",
                                                                  format_bytes(*heap_threshold));
  return text +
         labelled("heap", fmt::format("{} {} is from malloc{}", unit(heap), unit.name(), left_out));
}

}  // namespace

std::string labelled(std::string_view label, const std::string& text) {
  return fmt::format("{:<8} {}\n", label, text);
}

std::string short_op(std::string_view op) {
  for (const std::string_view prefix : {"autograd::engine::evaluate_function: ", "aten::"}) {
    if (op.starts_with(prefix)) op.remove_prefix(prefix.size());
  }
  return printable(op);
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

std::string beyond_tensors(const MemoryView& view, std::optional<std::int64_t> heap_threshold) {
  const Reconciliation& r = view.reconciliation;
  const bool caches_much = r.reserved - r.allocated > r.reserved / 20;
  return (caches_much ? reserved_line(r) : "") + (r.system ? system_line(view) : "") +
         source_lines(view, heap_threshold, Unit(view.bytes));
}

std::string view_text(const MemoryView& view, std::optional<std::int64_t> heap_threshold,
                      const BlockCounts& counts) {
  const Unit unit(view.bytes);
  std::string text;
  if (view.phases.size() > 1) text += labelled("phases", shares(view.phases, unit));
  text += rounding_line(view.reconciliation) + reserved_line(view.reconciliation);
  text += system_line(view) + source_lines(view, heap_threshold, unit);
  const Breakdown roles = known_roles(view);
  if (!roles.empty()) text += labelled("roles", shares(roles, unit));
  return text + holder_table(holder_rows(view, {}, counts), unit);
}

}  // namespace opmem::report
