#include "render/text/summary.h"

#include <fmt/core.h>
#include <opmem/detail/devices.h>

#include "query/report_data.h"
#include "query/views.h"
#include "render/text/conclusions_text.h"
#include "render/text/hints.h"
#include "render/text/holder_table.h"
#include "render/text/remarks.h"
#include "render/text/view_text.h"

namespace opmem::report {
namespace {

using c10_mem::Device;

constexpr std::size_t kKeepersOnScreen = 3;
constexpr std::size_t kKeepersInFull = 6;

std::string rows_of(const MemoryView& view, const Screen& screen, const Folding& usual,
                    Width width) {
  constexpr std::size_t kValuesOfKey = 10;
  if (screen.by) {
    return breakdown_table(view, *screen.by, screen.top.value_or(kValuesOfKey), table_width(width));
  }
  const Folding folding =
      screen.top ? Folding{.groups = *screen.top, .families = 0, .percent = 0} : usual;
  return holder_table(holder_rows(view, folding), Unit(view.bytes), width);
}

// The view's own text, around the rows that were asked for.
std::string view_with_rows(const MemoryView& view, const Screen& screen) {
  std::string text = view.text;
  const std::string usual = rows_of(view, {}, {}, {});
  const std::size_t at = text.find(usual);
  if (usual.empty() || at == std::string::npos) return text;
  return text.replace(at, usual.size(), rows_of(view, screen, {}, screen.width));
}

bool holds_anything(const Report& report, Device device) {
  const Totals totals = report.totals(device);
  return totals.peak != 0 || totals.peak_reserved != 0;
}

std::string other_devices_line(const Report& report, Device shown) {
  std::vector<std::string> peaks;
  for (const Device device : report.devices()) {
    const std::int64_t peak = report.totals(device).peak;
    if (device != shown && peak != 0) peaks.push_back(device.str() + ' ' + format_bytes(peak));
  }
  return peaks.empty() ? "" : labelled("also", "peak of " + join(peaks, ", "));
}

// malloc's blocks, C++ scopes and other tools' files have no more to give.
std::string light_line(const Report& report, const MemoryView& peak) {
  const replay::ProcessState& process = report.data().state.process;
  if (can_advise(report) || peak.blocks.empty() || !process.note(kImportedNote).empty()) return "";
  const Attribution& largest = *peak.blocks.front().attribution;
  const bool is_cpp = !process.options.with_stack && !largest.stack.empty();
  if (is_cpp || largest.source == "heap") return "";
  return labelled(
      "more",
      fmt::format("for {}holders and fixes, use explain=True, or opmem run with its defaults",
                  process.options.with_stack ? "" : "lines, "));
}

std::string peak_text(const Report& report, const MemoryView& peak, const Screen& screen) {
  const Unit unit(peak.bytes);
  std::string text = fmt::format("{} peak {}{}\n", peak.device.str(), format_bytes(peak.bytes),
                                 peak_moment(report, peak.device));
  Breakdown roles = known_roles(peak);
  std::erase_if(roles, [&](const auto& role) { return role.second < peak.bytes / 200; });
  while (!roles.empty() && roles.back().second < peak.bytes / 20 &&
         2 + shares(roles, unit).size() > table_width(screen.width))
    roles.pop_back();
  if (!roles.empty()) text += "  " + shares(roles, unit) + '\n';
  const std::string rows = rows_of(peak, screen, kScreenFolding, table_width(screen.width));
  return rows.empty() ? text : text + '\n' + rows;
}

std::string notes_text(const Report& report, const MemoryView& peak, const Screen& screen) {
  const State& state = report.data().state;
  std::string text;
  if (screen.is_full && peak.phases.size() > 1)
    text += labelled("phases", shares(peak.phases, Unit(peak.bytes)));
  text += beyond_tensors(peak, report.process().heap_threshold) +
          pool_peak_line(state, peak.device) + other_devices_line(report, peak.device) +
          virtual_gpu_line(state) + hints(state, peak) + light_line(report, peak);
  return text;
}

// A failure's rows are much like the peak's, so the short screen has only what comes before them.
std::string failures_text(const Report& report, const Screen& screen) {
  const std::vector<OutOfMemoryReport> failures = report.out_of_memory();
  if (failures.empty()) return "";
  if (screen.is_full) {
    std::vector<std::string> texts;
    texts.reserve(failures.size());
    for (const OutOfMemoryReport& failure : failures) texts.push_back(failure.text);
    return join(texts, "\n");
  }
  const std::string& text = failures.back().text;
  std::size_t end = text.find('\n', text.find("\ncause") + 1);
  while (end != std::string::npos && text.compare(end, 10, "\n         ") == 0)
    end = text.find('\n', end + 1);
  return text.substr(0, end) + '\n';
}

std::string alarms_text(const std::vector<GrowthFinding>& growth, Width width) {
  std::string text;
  for (const GrowthFinding& finding : growth) {
    if (finding.is_alarm) text += growth_text(finding, width);
  }
  return text;
}

std::string live_heading(const MemoryView& live) {
  return fmt::format("{} live {} in {} block{}", live.device.str(), format_bytes(live.bytes),
                     live.blocks.size(), live.blocks.size() == 1 ? "" : "s");
}

// Of a program that ended well, the short screen has only the retainers that have a remedy, and
// that the leaks have not named.
std::string live_text(const Report& report, const MemoryView& peak, const Screen& screen,
                      const std::vector<GrowthFinding>& growth) {
  const bool has_failed = !report.out_of_memory().empty();
  std::vector<Keeper> all = keepers(report, peak.device);
  if (screen.is_full) {
    const MemoryView live = report.live(peak.device);
    if (live.bytes == 0) return "";
    if (all.empty())
      return live_heading(live) + '\n' +
             rows_of(live, screen, kScreenFolding, table_width(screen.width));
    return live_heading(live) + ", held by\n" +
           keepers_text(all, screen.top.value_or(kKeepersInFull), screen.top ? 0 : live.bytes / 100,
                        screen.width);
  }
  std::erase_if(all, [&](const Keeper& keeper) {
    const auto names_it = [&](const GrowthFinding& finding) {
      return std::any_of(finding.rows.begin(), finding.rows.end(),
                         [&](const auto& row) { return row.first == keeper.path; });
    };
    return (!keeper.has_remedy && !has_failed) ||
           std::any_of(growth.begin(), growth.end(), names_it);
  });
  const std::string rows = keepers_text(all, kKeepersOnScreen, peak.bytes / 50, screen.width);
  return rows.empty() ? "" : "still alive\n" + rows;
}

std::string warnings_text(const Report& report, const Screen& screen) {
  std::string text;
  for (const Warning& warning : report.warnings()) {
    if (warning.kind == "guess" && screen.has_guess_list) continue;
    text += fmt::format("Warning: {}\n", printable(warning.message));
  }
  return text;
}

std::string paragraphs(std::vector<std::string> parts, Width width) {
  std::erase(parts, "");
  return fit_lines(join(parts, "\n"), width);
}

}  // namespace

std::string summary(const Report& report, const Screen& screen) {
  const Device device = screen.device.value_or(detail::main_device(report));
  const MemoryView peak = report.peak(device, screen.within);
  if (screen.by) peak.by(*screen.by);  // Refuses an unknown key, also with no block to show.
  if (screen.within.step || screen.within.phase || screen.within.scope) {
    return paragraphs(
        {view_with_rows(peak, screen), screen.budget ? fixes_text(report, device, screen) : "",
         warnings_text(report, screen)},
        screen.width);
  }
  Leaks found = leaks(report);
  if (screen.has_workers) found.copy_on_write.reset();
  const std::vector<GrowthFinding> growth = growth_findings(found);
  const std::string verdict = growth.front().is_alarm ? "" : growth.front().headline + '\n';
  const std::string notes =
      notes_text(report, peak, screen) + verdict + warnings_text(report, screen);
  return paragraphs({peak_text(report, peak, screen), failures_text(report, screen),
                     fixes_text(report, device, screen),
                     screen.has_post_mortem ? "" : alarms_text(growth, screen.width),
                     screen.has_post_mortem ? "" : live_text(report, peak, screen, growth),
                     screen.has_notes ? notes : ""},
                    screen.width);
}

std::string last_holdings(const Report& report, Width width) {
  std::vector<Device> devices = report.devices();
  std::stable_partition(devices.begin(), devices.end(),
                        [main = detail::main_device(report)](Device each) { return each == main; });
  std::vector<std::string> parts;
  for (const Device device : devices) {
    if (!holds_anything(report, device) && device != devices.front()) continue;
    const MemoryView live = report.live(device);
    const std::string holders =
        keepers_text(keepers(report, device), kKeepersInFull, live.bytes / 50, width);
    const Breakdown roles = known_roles(live);
    parts.push_back(
        live_heading(live) + '\n' +
        (roles.empty() ? "" : labelled("roles", shares(roles, Unit(live.bytes)))) +
        beyond_tensors(live, report.process().heap_threshold) +
        rows_of(live, {}, holders.empty() ? Folding{} : kScreenFolding, table_width(width)) +
        (holders.empty() ? "" : "held by\n" + holders));
  }
  parts.push_back(alarms_text(growth_findings(leaks(report)), width));
  return paragraphs(std::move(parts), width);
}

}  // namespace opmem::report
