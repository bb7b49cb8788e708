#include "summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "report/text.h"

namespace opmem::cli {
namespace {

using c10_mem::Device;
using report::Grid;
using report::printable;
using Align = Grid::Align;

std::string state_of(const Trace& trace) {
  if (trace.has_warning("damaged_trace")) return "damaged";
  if (trace.has_warning("trace_ended_early")) return "partial";
  if (trace.has_warning("still_running")) return "running";
  if (trace.has_warning("no_stop_record")) return "killed";
  return "finished";
}

std::string process_table(const std::vector<Trace>& traces) {
  std::set<Device> devices;
  for (const Trace& trace : traces) {
    for (const Device device : trace.report.devices()) devices.insert(device);
  }
  std::vector<std::string> titles = {"rank", "pid", "host"};
  for (const Device device : devices) titles.push_back(device.str() + " peak");
  titles.insert(titles.end(), {"peak RSS", "warnings", "state", "trace"});
  std::vector<Align> aligns(titles.size(), Align::kRight);
  aligns[2] = aligns[aligns.size() - 2] = aligns.back() = Align::kLeft;

  Grid grid(aligns);
  grid.add(titles);
  for (const Trace& trace : traces) {
    const Process& process = trace.process;
    std::vector<std::string> cells = {process.rank ? std::to_string(*process.rank) : "-",
                                      std::to_string(process.pid), report::clip(process.host, 30)};
    for (const Device device : devices)
      cells.push_back(format_bytes(trace.report.totals(device).peak));
    cells.insert(cells.end(), {process.peak_rss ? format_bytes(*process.peak_rss) : "unknown",
                               std::to_string(trace.report.warnings().size()), state_of(trace),
                               printable(trace.path.filename().native())});
    grid.add(std::move(cells));
  }
  return grid.str();
}

// Each rank's peak by op, in columns. Of the processes that share a rank, the heaviest stands for
// it.
std::string ranks_side_by_side(const std::vector<Trace>& traces) {
  constexpr std::size_t kMaxColumns = 8;
  constexpr std::size_t kMaxOps = 6;
  std::vector<std::string> titles = {"at the peak"};
  std::vector<std::map<std::string, std::int64_t>> columns;
  std::map<std::string, std::int64_t> largest;
  std::set<std::int64_t> ranks;
  for (const Trace& trace : traces) {
    const std::optional<std::int64_t> rank = trace.process.rank;
    if (!rank || columns.size() == kMaxColumns || !ranks.insert(*rank).second) continue;
    titles.push_back(fmt::format("rank {}", *rank));
    const Breakdown ops = trace.report.peak(trace.report.devices().back()).by("op");
    columns.emplace_back(ops.begin(), ops.end());
    for (const auto& [op, bytes] : ops) largest[op] = std::max(largest[op], bytes);
  }
  if (columns.size() < 2) return "";

  Breakdown ops(largest.begin(), largest.end());
  std::stable_sort(ops.begin(), ops.end(), [](auto& a, auto& b) { return a.second > b.second; });
  ops.resize(std::min(ops.size(), kMaxOps));
  std::vector<Align> aligns(titles.size(), Align::kRight);
  aligns[0] = Align::kLeft;
  Grid grid(aligns);
  grid.add(titles);
  for (const auto& op : ops) {
    std::vector<std::string> cells = {report::clip(op.first, 55)};
    for (auto& column : columns) cells.push_back(format_bytes(column[op.first]));
    grid.add(std::move(cells));
  }
  return '\n' + grid.str();
}

std::string growth_text(const Report& report) {
  constexpr std::size_t kMaxSites = 10;
  std::string text;
  for (const Device device : report.devices()) {
    std::vector<Growth> sites = report.growth(device);
    if (sites.empty()) continue;
    text += fmt::format("\ngrowing on {}:\n", device.str());
    sites.resize(std::min(sites.size(), kMaxSites));
    Grid grid({Align::kRight, Align::kRight, Align::kLeft, Align::kLeft});
    grid.add({"    per step", "held", "op", "line"});
    for (const Growth& site : sites) {
      grid.add({format_bytes(site.bytes_per_step), format_bytes(site.bytes),
                report::clip(site.op, 55), printable(site.line)});
    }
    text += grid.str();
  }
  return text;
}

std::string views_text(const Report& report, MemoryView (Report::*view)(Device) const) {
  std::string text;
  for (const Device device : report.devices()) {
    if (report.totals(device).peak != 0 || report.devices().size() == 1) {
      text += '\n' + (report.*view)(device).text;
    }
  }
  return text;
}

std::string details(const Trace& trace, Detail detail) {
  const Report& report = trace.report;
  std::string text = views_text(report, &Report::peak);
  if (detail == Detail::kShort) {
    text += growth_text(report);
    for (const Warning& warning : report.warnings()) {
      text += fmt::format("Warning: {}\n", printable(warning.message));
    }
    return text;
  }
  text += views_text(report, &Report::live) + growth_text(report);
  for (const OutOfMemoryReport& failure : report.out_of_memory()) text += '\n' + failure.text;
  const char* const key =
      report.devices().size() > 1 ? "device_memory_allocated" : "cpu_memory_allocated";
  return text + '\n' + report.key_averages({true}).table({.sort_by = key, .row_limit = 20});
}

}  // namespace

std::string summary(const std::vector<Trace>& traces, Detail detail) {
  const Trace& heaviest = traces.front();
  std::string text;
  if (traces.size() > 1) text = process_table(traces) + ranks_side_by_side(traces) + "\nheaviest: ";
  text += fmt::format("{}, {} after {:.1f} s: {}\n", heaviest.label(), state_of(heaviest),
                      heaviest.process.seconds, report::clip(heaviest.process.command, 100));
  return text + details(heaviest, detail);
}

std::string post_mortem(const Trace& trace) {
  const Breakdown lines = trace.report.live(trace.report.devices().back()).by("line");
  const bool has_lines = lines.size() != 1 || lines[0].first != "[unknown]";
  return fmt::format("\n{} did not finish. After {:.1f} s it held:\n{}{}{}", trace.label(),
                     trace.process.seconds, views_text(trace.report, &Report::live),
                     growth_text(trace.report),
                     has_lines ? "" : "Run with --stack to see which lines held it.\n");
}

}  // namespace opmem::cli
