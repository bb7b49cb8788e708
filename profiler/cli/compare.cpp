// `diff` and `check`, which share one comparison.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "commands.h"
#include "report/text.h"
#include "size.h"
#include "traces.h"

namespace opmem::cli {
namespace {

using c10_mem::Device;
using report::Grid;

struct Pair {
  const Trace* before;
  const Trace* after;
};

// Pids differ between runs, so processes pair up by rank, and within a rank by weight. One with no
// counterpart is compared with the heaviest.
std::vector<Pair> pair_up(const std::vector<Trace>& before, const std::vector<Trace>& after) {
  std::multimap<std::optional<std::int64_t>, const Trace*> unpaired;
  for (const Trace& trace : before) unpaired.emplace(trace.process.rank, &trace);
  std::vector<Pair> pairs;
  for (const Trace& trace : after) {
    const auto match = unpaired.lower_bound(trace.process.rank);
    const bool matched = match != unpaired.end() && match->first == trace.process.rank;
    pairs.push_back({matched ? match->second : &before.front(), &trace});
    if (matched) unpaired.erase(match);
  }
  return pairs;
}

std::set<Device> devices_of(const Pair& pair) {
  std::set<Device> devices;
  for (const Trace* trace : {pair.before, pair.after}) {
    for (const Device device : trace->report.devices()) devices.insert(device);
  }
  return devices;
}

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
  if (by_name.size() == 1 && by_name.begin()->first == "[unknown]") return "";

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

Breakdown allocated_by_row(const Report& report, Device device) {
  Breakdown rows;
  for (const Row& row : report.key_averages()) {
    rows.emplace_back(row.key,
                      device.is_cpu() ? row.cpu_memory_allocated : row.device_memory_allocated);
  }
  return rows;
}

std::string compare(const Pair& pair, Device device) {
  const MemoryView before = pair.before->report.peak(device);
  const MemoryView after = pair.after->report.peak(device);
  const std::int64_t change = after.bytes - before.bytes;
  return fmt::format("{} peak {} -> {} ({})\n", device.str(), format_bytes(before.bytes),
                     format_bytes(after.bytes), change == 0 ? "no change" : signed_bytes(change)) +
         changes("at the peak, by op", before.by("op"), after.by("op")) +
         changes("at the peak, by module", before.by("module"), after.by("module")) +
         changes("at the peak, by line", portable_lines(before.by("line")),
                 portable_lines(after.by("line"))) +
         changes("allocated in all, by row", allocated_by_row(pair.before->report, device),
                 allocated_by_row(pair.after->report, device));
}

// Returns whether each trace covers its whole run.
bool print_warnings(const Loaded& loaded) {
  bool whole = loaded.complete;
  for (const Trace& trace : loaded.traces) {
    for (const Warning& warning : trace.report.warnings()) {
      fmt::print(stderr, "Warning: {}: {}\n", report::printable(trace.path.native()),
                 report::printable(warning.message));
    }
    whole = whole && !trace.has_warning("damaged_trace") && !trace.has_warning("trace_ended_early");
  }
  return whole;
}

// Prints one line for each figure that it checks, and keeps the worst outcome.
class Gate {
 public:
  void limit(const Trace& trace, const std::string& figure, std::optional<std::int64_t> bytes,
             std::int64_t most, const char* source) {
    if (!bytes) {
      fmt::print(stderr, "opmem: {} does not know its {}\n", trace.label(), figure);
      return cannot_tell();
    }
    const bool over = *bytes > most;
    over_ = over_ || over;
    fmt::print("{} {}: {} {} is {} {} {}\n", over ? "FAIL" : "ok  ", trace.label(), figure,
               format_bytes(*bytes), over ? format_bytes(*bytes - most) + " over" : "within",
               source, format_bytes(most));
  }
  void cannot_tell() { unsure_ = true; }
  int status() const { return over_ ? kOverLimit : (unsure_ ? kFailure : 0); }

 private:
  bool over_ = false;
  bool unsure_ = false;
};

std::optional<std::int64_t> size_if_given(const std::optional<std::string>& text,
                                          const char* option) {
  return text ? std::optional(parse_size(*text, option)) : std::nullopt;
}

}  // namespace

int diff(const std::string& old_path, const std::string& new_path) {
  const Loaded before = load_traces({old_path});
  const Loaded after = load_traces({new_path});
  print_warnings(before);
  print_warnings(after);
  if (before.traces.size() != after.traces.size()) {
    fmt::print("processes {} -> {}\n", before.traces.size(), after.traces.size());
  }
  for (const Pair& pair : pair_up(before.traces, after.traces)) {
    if (after.traces.size() > 1)
      fmt::print("\n{} -> {}\n", pair.before->label(), pair.after->label());
    for (const Device device : devices_of(pair)) fmt::print("{}", compare(pair, device));
  }
  return before.complete && after.complete ? 0 : kFailure;
}

int check(const CheckArguments& arguments) {
  const auto max_peak = size_if_given(arguments.max_peak, "--max-peak");
  const auto max_rss = size_if_given(arguments.max_rss, "--max-rss");
  const std::int64_t tolerance = parse_size(arguments.tolerance, "--tolerance");
  if (!max_peak && !max_rss && !arguments.baseline) {
    throw std::invalid_argument("check needs --max-peak, --max-rss or --baseline");
  }
  const Loaded loaded = load_traces({arguments.path});
  const Loaded baseline = arguments.baseline ? load_traces({*arguments.baseline}) : Loaded{};

  Gate gate;
  for (const Loaded* each : {&loaded, &baseline}) {
    if (!print_warnings(*each)) gate.cannot_tell();
  }
  for (const Trace& trace : loaded.traces) {
    for (const Device device : trace.report.devices()) {
      if (!max_peak) break;
      gate.limit(trace, device.str() + " peak", trace.report.totals(device).peak, *max_peak,
                 "--max-peak");
    }
    if (max_rss) gate.limit(trace, "peak RSS", trace.process.peak_rss, *max_rss, "--max-rss");
  }
  if (!arguments.baseline) return gate.status();

  for (const Pair& pair : pair_up(baseline.traces, loaded.traces)) {
    for (const Device device : devices_of(pair)) {
      const std::int64_t most = pair.before->report.totals(device).peak + tolerance;
      const std::int64_t peak = pair.after->report.totals(device).peak;
      gate.limit(*pair.after, device.str() + " peak", peak, most,
                 tolerance == 0 ? "the baseline's" : "the baseline plus its tolerance,");
      if (peak > most) fmt::print("{}", compare(pair, device));
    }
  }
  return gate.status();
}

}  // namespace opmem::cli
