#include "report/view_text.h"

#include <fmt/core.h>

#include "report/attribution.h"
#include "report/text.h"

namespace opmem::report {
namespace {

constexpr std::size_t kCellWidth = 40;

// One unit for the whole view, so that its figures compare at a glance.
class Unit {
 public:
  explicit Unit(std::int64_t bytes) {
    constexpr std::array<const char*, 3> kNames = {"KB", "MB", "GB"};
    for (const char* name : kNames) {
      if (bytes < size_ * (size_ < 1024 * 1024 ? 1024 : 10 * 1024)) break;
      size_ *= 1024;
      name_ = name;
    }
  }

  const char* name() const { return name_; }
  std::string operator()(std::int64_t bytes) const {
    if (size_ == 1) return std::to_string(bytes);
    return fmt::format("{:.1f}", static_cast<double>(bytes) / static_cast<double>(size_));
  }

 private:
  std::int64_t size_ = 1;
  const char* name_ = "B";
};

std::string labelled(std::string_view label, const std::string& text) {
  return fmt::format("{:<8} {}\n", label, text);
}

std::string shares(std::string_view label, const Breakdown& parts, const Unit& unit) {
  std::vector<std::string> cells;
  for (const auto& [name, bytes] : parts) {
    if (unit(bytes) != unit(0)) cells.push_back(name + ' ' + unit(bytes));
  }
  return labelled(label, join(cells, " | ") + ' ' + unit.name());
}

std::string pool_lines(const Reconciliation& r) {
  const Unit unit(r.reserved);
  std::string text;
  if (r.rounding != 0) {
    text += labelled("tensors", fmt::format("{} {} = requested {} + rounding {}", unit(r.allocated),
                                            unit.name(), unit(r.requested), unit(r.rounding)));
  }
  if (r.reserved != r.allocated) {
    const std::string unseen = r.unseen == 0 ? "" : " + not seen allocated " + unit(r.unseen);
    text += labelled(
        "reserved", fmt::format("{} {} = tensors {}{} + cached and fragmented {}", unit(r.reserved),
                                unit.name(), unit(r.allocated), unseen, unit(r.cached)));
  }
  return text;
}

std::string system_line(const MemoryView& view) {
  const Reconciliation& r = view.reconciliation;
  const c10_mem::Device device = view.device;
  const char* const label = device.is_cpu() ? "RSS" : "NVML";
  if (!r.system || !r.untracked) return device.is_cpu() ? "" : labelled(label, "unknown");

  const Unit unit(std::max(*r.system, r.reserved));
  std::string text =
      fmt::format("{} {} = {} {}", unit(*r.system), unit.name(),
                  r.reserved == r.allocated ? "tensors" : "reserved", unit(r.reserved));
  if (r.held_at_start) text += " + held at start " + unit(*r.held_at_start);
  if (r.kept_by_malloc) text += " + kept by malloc " + unit(*r.kept_by_malloc);
  const std::int64_t rest =
      *r.untracked - r.held_at_start.value_or(0) - r.kept_by_malloc.value_or(0);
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
  if (!heap_threshold || view.device.is_cuda()) return text;
  std::int64_t heap = 0;
  for (const auto& [source, bytes] : view.by("source")) heap += source == "heap" ? bytes : 0;
  const std::string left_out = *heap_threshold == 0 ? ""
                                                    : fmt::format("; blocks under {} are left out",
                                                                  format_bytes(*heap_threshold));
  return text +
         labelled("heap", fmt::format("{} {} is from malloc{}", unit(heap), unit.name(), left_out));
}

// The one value of a column, or its largest and a mark that there are others.
template <class Shorten>
std::string cell(const Column& values, Shorten shorten) {
  Column known;
  for (const auto& [value, bytes] : values) {
    if (value != kUnknown) known[shorten(value)] += bytes;
  }
  if (known.empty()) return "";
  const auto largest = std::max_element(known.begin(), known.end(),
                                        [](auto& a, auto& b) { return a.second < b.second; });
  const bool alone = known.size() == 1 && !values.contains(kUnknown);
  return clip(largest->first, kCellWidth) + (alone ? "" : ", ...");
}

std::string module_cell(const Column& modules) {
  if (modules.size() == 1) return cell(modules, std::identity{});
  const std::string pattern = cell(modules, without_indices);
  return pattern.ends_with(", ...") ? cell(modules, family_of) : pattern;
}

std::string tensor_cell(const Holder& holder) {
  if (holder.shapes.size() > 1 || holder.shapes.begin()->first == kUnknown) {
    return fmt::format("{} block{}", holder.blocks, holder.blocks == 1 ? "" : "s");
  }
  const std::string shape = clip(holder.shapes.begin()->first, kCellWidth);
  return holder.blocks == 1 ? shape : fmt::format("{} × {}", holder.blocks, shape);
}

std::string holder_table(const MemoryView& view, const BlockCounts& counts, const Unit& unit) {
  const auto file_and_line = [](const std::string& line) {
    return line == kPreexisting ? "" : std::string(base_name(line));
  };
  std::vector<std::vector<std::string>> lines;
  for (const Holder& holder : holders(view, counts)) {
    const std::string& since = holder.idle_since.begin()->first;
    std::string idle;
    if (holder.idle_since.size() == 1 && !since.empty()) {
      const std::string where = since == kUnknown ? "" : printable(file_and_line(since));
      idle = where.empty() ? "idle" : "idle since " + where;
    }
    lines.push_back({unit(holder.bytes), tensor_cell(holder), cell(holder.ops, short_op),
                     module_cell(holder.modules), cell(holder.tags, std::identity{}),
                     cell(holder.sources, std::identity{}),
                     holder.lines.size() == 1 ? cell(holder.lines, file_and_line) : "", idle});
  }
  if (lines.empty()) return "";

  std::vector<std::string> titles = {unit.name(), "tensor", "op",   "module",
                                     "tag",       "source", "line", ""};
  for (std::size_t i = 0; i < titles.size(); ++i) {
    if (std::all_of(lines.begin(), lines.end(),
                    [&](const auto& line) { return line[i].empty(); })) {
      titles[i].clear();
    }
  }
  std::vector<Grid::Align> aligns(titles.size(), Grid::Align::kLeft);
  aligns[0] = Grid::Align::kRight;
  Grid grid(aligns);
  titles[0].insert(0, "      ");
  grid.add(titles);
  for (auto& line : lines) grid.add(std::move(line));
  return grid.str();
}

std::string advice(const MemoryView& view, bool has_heap) {
  constexpr std::int64_t kNotableShare = 20;
  constexpr std::int64_t kNotableRetention = std::int64_t{32} << 20;
  std::string text;
  if (view.idle_bytes > view.bytes / kNotableShare) {
    text += labelled("hint",
                     fmt::format("{} is idle: no op takes it before it is freed, so drop it sooner",
                                 format_bytes(view.idle_bytes)));
  }
  const std::int64_t kept = view.reconciliation.kept_by_malloc.value_or(0);
  if (kept >= kNotableRetention && kept > view.reconciliation.system.value_or(0) / kNotableShare) {
    text += labelled("hint", fmt::format("malloc keeps {} of freed memory: run with "
                                         "MALLOC_MMAP_THRESHOLD_=65536 to give it back",
                                         format_bytes(kept)));
  }
  const std::int64_t gap = view.peak_rss_gap.value_or(0);
  if (!has_heap && gap - kept >= std::max(kNotableRetention, view.bytes / kNotableShare)) {
    text += labelled("hint", fmt::format("peak RSS rose {} more than this peak: libraries' code, "
                                         "or malloc's blocks, which `opmem run --heap` shows",
                                         format_bytes(gap)));
  }
  return text;
}

}  // namespace

std::string short_op(std::string_view op) {
  for (const std::string_view prefix : {"autograd::engine::evaluate_function: ", "aten::"}) {
    if (op.starts_with(prefix)) op.remove_prefix(prefix.size());
  }
  return printable(op);
}

std::string view_text(const MemoryView& view, std::optional<std::int64_t> heap_threshold,
                      const BlockCounts& counts) {
  const Unit unit(view.bytes);
  std::string text;
  if (view.phases.size() > 1) text += shares("phases", view.phases, unit);
  text += pool_lines(view.reconciliation) + system_line(view);
  text += source_lines(view, heap_threshold, unit);
  const Breakdown roles = view.by("role");
  if (roles.size() > 1 || (roles.size() == 1 && roles[0].first != to_string(Role::kOther))) {
    text += shares("roles", roles, unit);
  }
  return text + holder_table(view, counts, unit) + advice(view, heap_threshold.has_value());
}

}  // namespace opmem::report
