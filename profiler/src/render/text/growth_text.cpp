// The words of leaks.h.
#include <fmt/core.h>

#include <set>

#include "findings/growth/leaks.h"
#include "findings/growth/outside_growth.h"
#include "query/report_data.h"
#include "strings/strings.h"

namespace opmem::report {
namespace {

constexpr std::size_t kMostLeaks = 5;
constexpr std::size_t kLongestSubject = 160;

std::string leak_place(const Growth& site) {
  if (site.line != kUnknown) return clip(base_name(site.line), kLongestSubject);
  return site.op == kOutsideScopes ? "an unknown line" : clip(site.op, kLongestSubject);
}

// "a, b and 2 more"
std::string first_few(const std::vector<Growth>& sites, auto name_of_site) {
  constexpr std::size_t kShown = 2;
  std::set<std::string> seen = {kOutsideScopes};
  std::vector<std::string> names;
  for (const Growth& site : sites) {
    if (std::string name = name_of_site(site); seen.insert(name).second) names.push_back(name);
  }
  const std::size_t more = names.size() - std::min(names.size(), kShown);
  names.resize(names.size() - more);
  return join(names, ", ") + (more == 0 ? "" : fmt::format(" and {} more", more));
}

std::pair<std::string, std::string> leak_row(const Leak& leak, const DeviceLeaks& all) {
  std::vector<std::string> parts;
  if (all.leaks.size() > 1) {
    parts.push_back(all.has_steps ? format_bytes(leak.bytes_per_step) + " a step"
                                  : format_bytes(leak.bytes));
  }
  if (leak.gets_larger && !leak.is_kv_cache) parts.emplace_back("ever larger blocks");
  if (leak.is_kv_cache) parts.emplace_back("a KV cache, which is meant to grow with each token");
  if (!leak.why.empty()) parts.push_back(leak.why);
  const bool is_by_line = leak.path.empty() && leak.sites[0].line != kUnknown;
  const auto op = [](const Growth& site) { return clip(site.op, kLongestSubject); };
  const std::string from =
      leak.path.empty() ? first_few(leak.sites, op) : first_few(leak.sites, leak_place);
  if (!from.empty()) parts.push_back("from " + from);
  std::string text = join(parts, ", ");
  if (!leak.remedy.empty()) text += ": " + leak.remedy;
  if (!leak.path.empty()) return {clip(leak.path, kLongestSubject), text};
  return {is_by_line ? leak_place(leak.sites[0]) : "an unknown line", text};
}

// "a step", with what a step is where the user may not know.
std::string each_step(const Leaks& leaks) {
  if (leaks.callee.empty()) return "a step";
  const bool is_region = leaks.callee.starts_with("Torch-Compiled Region");
  return fmt::format("a step (a call of {})",
                     is_region ? "a compiled function" : clip(leaks.callee, 40));
}

GrowthFinding device_finding(const DeviceLeaks& device, const Leaks& leaks) {
  const std::string where =
      device.device.is_cpu() && leaks.devices.size() == 1 ? "" : " on " + device.device.str();
  GrowthFinding finding{fmt::format(
      "growing{} {}, {} {}", where,
      device.has_steps
          ? fmt::format("by {} {}", format_bytes(device.bytes_per_step), each_step(leaks))
          : "block by block, outside any step",
      format_bytes(device.bytes),
      device.bytes_now < device.bytes / 10 ? "until it was freed at the end" : "so far")};
  std::int64_t rest = device.bytes;
  for (const Leak& leak : device.leaks) {
    if (finding.rows.size() == kMostLeaks || (!finding.rows.empty() && rest < device.bytes / 100)) {
      finding.rows.emplace_back(fmt::format("{} more", device.leaks.size() - finding.rows.size()),
                                format_bytes(rest) + " in all");
      break;
    }
    finding.rows.push_back(leak_row(leak, device));
    rest -= leak.bytes;
  }
  if (!leaks.has_retainers)
    finding.rows.emplace_back("held by", "explain=True, or opmem run with its defaults, names it");
  return finding;
}

void add_compilations(GrowthFinding& finding, const std::vector<Recompiled>& functions) {
  for (const Recompiled& each :
       std::span(functions).first(std::min<std::size_t>(functions.size(), 3))) {
    const std::string from =
        each.line == kUnknown ? "" : ", from " + clip(base_name(each.line), kLongestSubject);
    finding.rows.emplace_back(
        clip(each.name, kLongestSubject),
        fmt::format("{} compilations{}: pad its inputs to a few shapes, keep static arguments "
                    "fixed, and compile it once",
                    each.count, from));
  }
}

GrowthFinding resident_finding(const ResidentGrowth& resident, const Leaks& leaks) {
  GrowthFinding finding{fmt::format("RSS grows outside tensors by {} {}, {} so far",
                                    format_bytes(resident.bytes_per_step), each_step(leaks),
                                    format_bytes(resident.bytes))};
  for (const auto& [path, nodes, is_gone] : resident.graphs) {
    if (finding.rows.size() == kMostLeaks) break;
    finding.rows.emplace_back(
        clip(path, kLongestSubject),
        fmt::format("{} {} nodes of autograd's graph: keep a .detach() or an .item()",
                    is_gone ? "held at least" : "holds", nodes));
  }
  add_compilations(finding, leaks.recompiled);
  if (!finding.rows.empty()) return finding;
  if (const std::optional<Block>& block = resident.unwritten) {
    finding.rows.emplace_back(
        leak_place({block->attribution->line, block->attribution->op}),
        fmt::format("no leak if this block of {} is being filled: it takes RSS as it is written",
                    format_bytes(block->size)));
  }
  if (resident.kept_by_malloc > resident.bytes / 2) {
    finding.rows.emplace_back(
        "malloc", fmt::format("{} of it is free space between blocks that stay: look for small "
                              "objects that pile up",
                              format_bytes(resident.kept_by_malloc)));
  } else {
    finding.rows.emplace_back(
        "cause", leaks.has_retainers
                     ? "Python's objects or native code: opmem run --heap names malloc's blocks"
                     : "Python's objects, graph nodes or native code: explain=True names a "
                       "graph's holder, and opmem run --heap malloc's blocks");
  }
  return finding;
}

GrowthFinding copies_finding(const CopyOnWrite& most, std::size_t workers) {
  return {fmt::format("private memory grows from {} to {} in {}: copy-on-write",
                      format_bytes(most.first), format_bytes(most.last),
                      workers == 1 ? "a forked worker"
                                   : fmt::format("the largest of {} forked workers", workers)),
          {{format_bytes(most.copied) + " copied",
            "reading a Python object writes its reference count, which copies its page: keep "
            "large lists in a NumPy or Arrow array, and call gc.freeze() before the fork"}}};
}

}  // namespace

std::vector<GrowthFinding> growth_findings(const Leaks& leaks) {
  std::vector<GrowthFinding> findings;
  for (const DeviceLeaks& device : leaks.devices) findings.push_back(device_finding(device, leaks));
  if (leaks.resident) {
    findings.push_back(resident_finding(*leaks.resident, leaks));
  } else if (!leaks.recompiled.empty()) {
    findings.push_back(
        {fmt::format("compilations keep coming, and RSS has grown by {} outside "
                     "tensors with them",
                     format_bytes(leaks.recompiled[0].bytes))});
    add_compilations(findings.back(), leaks.recompiled);
  }
  if (leaks.copy_on_write) findings.push_back(copies_finding(*leaks.copy_on_write, 1));
  if (!findings.empty()) return findings;
  if (!leaks.cannot_tell.empty()) return {{"growth: cannot tell: " + leaks.cannot_tell, {}, false}};
  return {{fmt::format("no growth in {} steps", leaks.steps), {}, false}};
}

std::optional<GrowthFinding> workers_finding(std::span<const Report> processes) {
  CopyOnWrite most;
  std::size_t workers = 0;
  for (const Report& process : processes) {
    const std::optional<CopyOnWrite> each = copy_on_write(process.data().state);
    if (!each) continue;
    ++workers;
    if (each->copied > most.copied) most = *each;
  }
  return workers == 0 ? std::nullopt : std::optional(copies_finding(most, workers));
}

std::string findings_text(std::span<const GrowthFinding> findings) {
  std::string text;
  for (const GrowthFinding& finding : findings) {
    Grid grid({Grid::Align::kLeft, Grid::Align::kLeft});
    for (const auto& [subject, words] : finding.rows) grid.add({"  " + subject, words});
    text += finding.headline + '\n' + grid.str();
  }
  return text;
}

}  // namespace opmem::report
