#include "cli/commands/compare.h"

#include <fmt/core.h>
#include <opmem/detail/devices.h>

#include <algorithm>
#include <map>
#include <set>

#include "cli/commands/commands.h"
#include "query/details.h"
#include "render/text/summary.h"
#include "strings/strings.h"

namespace opmem::cli {
namespace {

using c10_mem::Device;
using report::Grid;

std::string signed_bytes(std::int64_t bytes) {
  return fmt::format("{}{}", bytes > 0 ? "+" : "", format_bytes(bytes));
}

std::string changes(const std::string& title, const Breakdown& before, const Breakdown& after) {
  constexpr std::size_t kMaxLines = 10;
  struct Change {
    std::string name;
    std::int64_t before = 0;
    std::int64_t after = 0;
  };
  std::map<std::string, Change> by_name;
  for (const auto& [name, bytes] : before) by_name[name].before += bytes;
  for (const auto& [name, bytes] : after) by_name[name].after += bytes;
  // One run may lack the option that records these labels.
  for (const Breakdown* side : {&before, &after}) {
    const auto is_label = [](const auto& entry) {
      return entry.first != report::kUnknown && entry.first != report::kPreexisting;
    };
    if (!side->empty() && std::none_of(side->begin(), side->end(), is_label)) return "";
  }

  std::vector<Change> changed;
  for (const auto& [name, change] : by_name) {
    if (change.before != change.after) changed.push_back({name, change.before, change.after});
  }
  if (changed.empty()) return "";
  std::stable_sort(changed.begin(), changed.end(), [](const Change& a, const Change& b) {
    return std::abs(a.after - a.before) > std::abs(b.after - b.before);
  });
  Grid grid({Grid::Align::kRight, Grid::Align::kRight, Grid::Align::kRight, Grid::Align::kLeft});
  grid.add({"        change", "old", "new", title});
  for (const Change& change : std::span(changed).first(std::min(changed.size(), kMaxLines))) {
    grid.add({signed_bytes(change.after - change.before), format_bytes(change.before),
              format_bytes(change.after), report::printable(change.name)});
  }
  const std::size_t more = changed.size() - std::min(changed.size(), kMaxLines);
  return grid.str() + (more == 0 ? "" : fmt::format("    and {} smaller changes\n", more));
}

// Two checkouts have the same lines under other folders. A file keeps as much of its path's end as
// tells it from the other files of its own trace.
Breakdown portable_lines(Breakdown lines) {
  std::map<std::string, std::set<std::string>> folders_of;
  const auto split = [](const std::string& line) {
    const std::size_t name = line.rfind('/') + 1;
    return std::pair(line.substr(0, name), line.substr(name, line.rfind(':') - name));
  };
  for (const auto& [line, bytes] : lines) folders_of[split(line).second].insert(split(line).first);
  for (auto& [line, bytes] : lines) {
    const std::set<std::string>& folders = folders_of[split(line).second];
    const std::string& first = *folders.begin();
    const std::string& last = *folders.rbegin();
    const auto shared = std::mismatch(first.begin(), first.end(), last.begin(), last.end()).first;
    line.erase(0, std::string(first.begin(), shared).rfind('/') + 1);
  }
  return lines;
}

// A program with no phases has all its memory in "forward".
std::string phase_changes(const MemoryView& before, const MemoryView& after) {
  if (before.phases.size() < 2 && after.phases.size() < 2) return "";
  return changes("highest, by phase", before.phases, after.phases);
}

// Where roles were not recorded, every block is "other".
std::string role_changes(const MemoryView& before, const MemoryView& after) {
  const std::array roles = {before.by("role"), after.by("role")};
  for (const Breakdown& each : roles) {
    if (each.size() == 1 && each[0].first == to_string(Role::kOther)) return "";
  }
  return changes("at the peak, by role", roles[0], roles[1]);
}

Breakdown allocated_by_row(const Report& report, Device device) {
  Breakdown rows;
  for (const Row& row : report.key_averages({.device = device})) {
    rows.emplace_back(row.key,
                      device.is_cpu() ? row.cpu_memory_allocated : row.device_memory_allocated);
  }
  return rows;
}

bool only_one_has(const Pair& pair, bool ProfilerOptions::*option) {
  return pair.before->options.*option != pair.after->options.*option;
}

MemoryView comparable_view(const Pair& pair, const Trace& trace, Device device) {
  MemoryView view = trace.report.peak(device);
  if (!only_one_has(pair, &ProfilerOptions::with_modules)) return view;
  view.bytes = comparable_peak(pair, trace, device);
  view.phases.clear();
  std::erase_if(view.blocks, [](const Block& block) { return block.preexisting; });
  return view;
}

std::string device_changes(const Pair& pair, const Trace& old_trace, const Trace& new_trace,
                           Device device) {
  const MemoryView before = comparable_view(pair, old_trace, device);
  const MemoryView after = comparable_view(pair, new_trace, device);
  const std::int64_t change = after.bytes - before.bytes;
  const bool has_rows = detail::has_rows_of(old_trace.report, device) &&
                        detail::has_rows_of(new_trace.report, device);
  return fmt::format("{} peak {} -> {} ({})\n", device.str(), format_bytes(before.bytes),
                     format_bytes(after.bytes), change == 0 ? "no change" : signed_bytes(change)) +
         phase_changes(before, after) + role_changes(before, after) +
         changes("at the peak, by op", before.by("op"), after.by("op")) +
         changes("at the peak, by module", before.by("module"), after.by("module")) +
         changes("at the peak, by line", portable_lines(before.by("line")),
                 portable_lines(after.by("line"))) +
         (has_rows ? changes("allocated in all, by row", allocated_by_row(old_trace.report, device),
                             allocated_by_row(new_trace.report, device))
                   : "");
}

Run latest(const std::vector<Run>& runs, const std::string& path) {
  if (runs.size() > 1) {
    fmt::print("{} has {} runs: this is of the latest, {}\n", report::printable(path), runs.size(),
               runs.back().label());
  }
  return runs.back();
}

}  // namespace

std::vector<Pair> pair_up(const Run& before, const Run& after) {
  std::map<Rank, std::vector<const Outline*>> theirs;
  for (const Outline* trace : before.traces) theirs[trace->process.rank].push_back(trace);
  std::map<Rank, std::size_t> paired;
  std::vector<Pair> pairs;
  for (const Outline* trace : after.traces) {
    const std::vector<const Outline*>& same = theirs[trace->process.rank];
    const std::size_t next = paired[trace->process.rank]++;
    pairs.push_back(
        {same.empty() ? before.traces.front() : same[next < same.size() ? next : 0], trace});
  }
  return pairs;
}

std::set<Device> devices_of(const Pair& pair) {
  std::set<Device> devices;
  for (const Outline* trace : {pair.before, pair.after}) {
    for (const auto& [device, peak] : trace->peaks) devices.insert(device);
  }
  if (pair.before->lacks_cpu || pair.after->lacks_cpu) devices.erase(c10_mem::kCPU);
  return devices;
}

std::int64_t comparable_peak(const Pair& pair, const Outline& trace, Device device) {
  const Outline::Peak peak = trace.peak(device);
  return only_one_has(pair, &ProfilerOptions::with_modules) ? peak.of_new_blocks : peak.bytes;
}

std::string compare(const Pair& pair, const std::set<Device>& devices) {
  const Trace before = load_trace(pair.before->path);
  const Trace after = load_trace(pair.after->path);
  std::string text;
  for (const Device device : devices) text += device_changes(pair, before, after, device);
  return text;
}

void print_virtual_gpus(const Outlines& loaded, const std::string& path) {
  std::set<std::string> said = {""};
  for (const Outline& trace : loaded.traces) {
    const std::string& machine = trace.virtual_gpu;
    if (!said.insert(machine).second) continue;
    fmt::print("{}: {}\n", report::printable(path), report::virtual_gpu_remark(machine));
  }
}

int diff(const std::string& old_path, const std::string& new_path) {
  const Outlines before = load_outlines(old_path);
  const Outlines after = load_outlines(new_path);
  for (const Outlines* each : {&before, &after}) {
    print_gaps(*each);
    print_warnings(*each);
  }
  print_virtual_gpus(before, old_path);
  print_virtual_gpus(after, new_path);
  const Run old_run = latest(runs_of(before.traces), old_path);
  const Run new_run = latest(runs_of(after.traces), new_path);
  if (old_run.traces.size() != new_run.traces.size()) {
    fmt::print("processes {} -> {}\n", old_run.traces.size(), new_run.traces.size());
  }
  const std::vector<Pair> pairs = pair_up(old_run, new_run);
  if (only_one_has(pairs.front(), &ProfilerOptions::with_modules)) {
    fmt::print(
        "only one run has --modules, so the blocks that are older than a profile are left out\n");
  }
  for (const Pair& pair : pairs) {
    if (new_run.traces.size() > 1)
      fmt::print("\n{} -> {}\n", pair.before->label(), pair.after->label());
    fmt::print("{}", compare(pair, devices_of(pair)));
  }
  return before.complete && after.complete ? 0 : kFailure;
}

}  // namespace opmem::cli
