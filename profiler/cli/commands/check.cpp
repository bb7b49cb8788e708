// `check`, which passes only on evidence that each limit held.
#include <fmt/core.h>
#include <opmem/detail/doubts.h>
#include <opmem/detail/size.h>

#include <algorithm>
#include <map>
#include <regex>

#include "cli/commands/commands.h"
#include "cli/commands/compare.h"
#include "cli/commands/gate.h"
#include "strings/strings.h"

namespace opmem::cli {
namespace {

using c10_mem::Device;
using report::printable;

struct Tolerance {
  std::int64_t bytes = 0;
  double percent = 0;

  std::int64_t above(std::int64_t peak) const {
    return bytes + static_cast<std::int64_t>(static_cast<double>(peak) * percent / 100);
  }
};

Tolerance parse_tolerance(const std::string& text) {
  if (text.find('%') == std::string::npos) return {detail::parse_size(text, "--tolerance")};
  const std::string clipped = report::clip(text, 40);
  if (!std::regex_match(clipped, std::regex(R"( *\+?(\d{1,4}(\.\d*)?|\.\d+) *% *)"))) {
    throw std::invalid_argument(
        fmt::format("--tolerance '{}': write a share such as 5% or 0.5%, or a size", clipped));
  }
  return {.percent = std::stod(clipped)};
}

std::optional<std::int64_t> size_if_given(const std::optional<std::string>& text,
                                          const char* option) {
  return text ? std::optional(detail::parse_size(*text, option)) : std::nullopt;
}

void weigh_evidence(const Outlines& loaded, const detail::Claim& claim, Gate& gate) {
  if (!loaded.complete) gate.cannot_tell("some traces could not be read");
  for (const std::string& gap : loaded.gaps) gate.cannot_tell(gap);
  for (const Outline& trace : loaded.traces) {
    for (const detail::Doubt& doubt : trace.doubts) {
      gate.cannot_tell(printable(trace.path.native() + ": " + detail::doubt_text(doubt)), &trace);
    }
  }
  const Outline& heaviest = loaded.traces.front();
  if (!claim.of_rss && heaviest.weight == 0) {
    gate.cannot_tell(printable(heaviest.path.native()) + " holds no memory", &heaviest);
  }
}

// A snapshot may give a peak only to within a few blocks' rounding. Returns whether it is over.
bool limit_peak(const Outline& trace, const std::string& figure, std::int64_t peak,
                std::int64_t most, const char* source, Gate& gate) {
  if (peak != 0 && peak <= most && trace.peak_doubt > most - peak) {
    gate.cannot_tell(fmt::format("{}: its {} may be up to {} higher, and so over the limit "
                                 "(older_sizes_unknown)",
                                 trace.label(), figure, format_bytes(trace.peak_doubt)),
                     &trace);
  }
  return gate.limit(trace, figure, peak, most, source);
}

// A launcher such as torchrun says how many ranks each host has.
void count_ranks(const Run& run, const char* whose, Gate& gate) {
  std::map<std::string, std::set<Rank>> ranks_on;
  for (const Outline* trace : run.traces) {
    if (trace->process.rank) ranks_on[trace->process.host].insert(trace->process.rank);
  }
  for (const Outline* trace : run.traces) {
    const std::string& note = trace->local_ranks;
    const std::size_t found = ranks_on[trace->process.host].size();
    if (found == 0 || found >= std::strtoull(note.c_str(), nullptr, 10)) continue;
    gate.cannot_tell(fmt::format("only {} of {} {} ranks on {} left a trace", found, whose,
                                 printable(note), printable(trace->process.host)));
  }
}

// What the baseline counted and this process did not, so that its peak is lower for no good reason.
std::string lacking(const Pair& pair) {
  if (const auto theirs = pair.before->process.heap_threshold) {
    const auto ours = pair.after->process.heap_threshold;
    if (!ours) return "--heap";
    if (*ours > *theirs) return fmt::format("--heap-threshold {}", *theirs);
  }
  const ProfilerOptions& before = pair.before->options;
  const ProfilerOptions& after = pair.after->options;
  if (before.with_modules && !after.with_modules) return "--modules (with_modules)";
  if (before.threads != Threads::kThis && after.threads == Threads::kThis) return "other threads";
  if (pair.after->lacks_cpu && pair.before->peak(c10_mem::kCPU).bytes != 0)
    return "memory on the CPU";
  for (const auto& [device, peak] : pair.before->peaks) {
    if (device.is_cpu() || peak.bytes == 0) continue;
    if (pair.after->peak(device).bytes == 0) return "memory on " + device.str();
  }
  return "";
}

// Exceeding an older run in the baseline is inconclusive, since either run may have been meant.
void hold_to(const Run& baseline, bool is_latest, const Run& run, const Tolerance& tolerance,
             Gate& gate) {
  for (const Rank rank : baseline.ranks()) {
    if (!rank || run.ranks().contains(rank)) continue;
    gate.cannot_tell(
        fmt::format("the baseline has rank {}, and this run has no trace of it", *rank));
  }
  for (const Pair& pair : pair_up(baseline, run)) {
    if (const std::string what = lacking(pair); !what.empty()) {
      gate.cannot_tell(fmt::format("{} lacks the baseline's {}", pair.after->label(), what),
                       pair.after);
    }
    if (pair.before->lacks_cpu && pair.after->peak(c10_mem::kCPU).bytes != 0) {
      gate.cannot_tell(pair.before->label() + " sets no limit for the CPU's memory", pair.after);
    }
    for (const Device device : devices_of(pair)) {
      const std::int64_t before = comparable_peak(pair, *pair.before, device);
      const std::int64_t most = before + tolerance.above(before);
      const std::int64_t peak = comparable_peak(pair, *pair.after, device);
      if (is_latest) {
        const char* const source =
            most == before ? "the baseline's" : "the baseline plus its tolerance,";
        const bool is_whole = peak == pair.after->peak(device).bytes;
        const std::string figure =
            device.str() + (is_whole ? " peak" : " peak without older blocks");
        if (limit_peak(*pair.after, figure, peak, most, source, gate)) {
          fmt::print("{}", compare(pair, {device}));
        }
      } else if (peak > most) {
        gate.cannot_tell(fmt::format("the baseline has several runs, and {} is over its {}: keep "
                                     "only the one that you mean",
                                     pair.after->label(), baseline.label()),
                         pair.after);
      }
    }
  }
}

void hold_to_baseline(const std::vector<Run>& baselines, const std::vector<Run>& runs,
                      const Tolerance& tolerance, Gate& gate) {
  const auto commands = [](const std::vector<Run>& some) {
    std::set<std::string> all;
    for (const Run& run : some) all.insert(run.command);
    return all;
  };
  const bool by_command = commands(baselines) == commands(runs);
  for (const Run& run : runs) {
    std::vector<const Run*> theirs;
    for (const Run& baseline : baselines) {
      if (!by_command || baseline.command == run.command) theirs.push_back(&baseline);
    }
    if (baselines.size() > 1 || runs.size() > 1) {
      fmt::print("{}, against the baseline's {}:\n", run.label(), theirs.back()->label());
    }
    for (const Run* each : theirs) hold_to(*each, each == theirs.back(), run, tolerance, gate);
  }
}

}  // namespace

int check(const CheckArguments& arguments) {
  const auto max_peak = size_if_given(arguments.max_peak, "--max-peak");
  const auto max_rss = size_if_given(arguments.max_rss, "--max-rss");
  const auto max_growth = size_if_given(arguments.max_growth, "--max-growth");
  const Tolerance tolerance = parse_tolerance(arguments.tolerance);
  if (!max_peak && !max_rss && !max_growth && !arguments.baseline) {
    throw std::invalid_argument("check needs --max-peak, --max-rss, --max-growth or --baseline");
  }
  const detail::Claim claim{.of_rss = !max_peak && !max_growth && !arguments.baseline};
  const Outlines loaded = load_outlines(arguments.path, claim);
  const Outlines baseline =
      arguments.baseline ? load_outlines(*arguments.baseline, claim) : Outlines{};
  const std::vector<Run> runs = runs_of(loaded.traces);

  print_virtual_gpus(loaded, arguments.path);
  if (arguments.baseline) print_virtual_gpus(baseline, *arguments.baseline);
  Gate gate;
  for (const Outlines* each : {&loaded, &baseline}) print_warnings(*each);
  weigh_evidence(loaded, claim, gate);
  if (arguments.baseline) weigh_evidence(baseline, claim, gate);
  if (std::filesystem::is_directory(arguments.path)) {
    for (const Run& run : runs) count_ranks(run, "the", gate);
  }
  if (arguments.baseline && std::filesystem::is_directory(*arguments.baseline)) {
    for (const Run& run : runs_of(baseline.traces)) count_ranks(run, "the baseline's", gate);
  }

  for (const Outline& trace : loaded.traces) {
    if (max_rss && !trace.process.peak_rss) {
      gate.cannot_tell(trace.label() + " does not know its peak RSS");
    } else if (max_rss) {
      const std::int64_t bound = trace.rss_at_most.value_or(0);
      if (*trace.process.peak_rss <= *max_rss && bound > *max_rss) {
        gate.cannot_tell(fmt::format("{} had reached an RSS of {} before its profile began, which "
                                     "hides a peak between two samples: use `opmem run`",
                                     trace.label(), format_bytes(bound)),
                         &trace);
      }
      gate.limit(trace, "peak RSS", *trace.process.peak_rss, *max_rss, "--max-rss");
    }
    if (!max_peak) continue;
    for (const auto& [device, peak] : trace.peaks) {
      // A snapshot's pinned memory can break the limit, but is too little to show that it holds.
      if (device.is_cpu() && trace.lacks_cpu && peak.bytes <= *max_peak) continue;
      limit_peak(trace, device.str() + " peak", peak.bytes, *max_peak, "--max-peak", gate);
    }
  }
  for (const Run& run : runs) {
    if (max_growth) limit_growth(run, *max_growth, gate);
  }
  if (arguments.baseline) hold_to_baseline(runs_of(baseline.traces), runs, tolerance, gate);
  return gate.status();
}

}  // namespace opmem::cli
