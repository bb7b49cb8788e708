#include "findings/growth/leaks.h"

#include <fmt/core.h>

#include <set>

#include "findings/growth/growing_sites.h"
#include "findings/growth/outside_growth.h"
#include "findings/growth/trend.h"
#include "findings/retainers/retainers.h"
#include "query/report_data.h"

namespace opmem::report {
namespace {

// The lines and ops that make a decoder's keys and values.
std::set<std::pair<std::string, std::string>> kv_cache_sites(const Report& report,
                                                             c10_mem::Device device) {
  std::set<std::pair<std::string, std::string>> sites;
  for (const Block& block : report.peak(device).blocks) {
    const Attribution& owner = *block.attribution;
    if (owner.looks_like_kv_cache) sites.emplace(owner.line, owner.op);
  }
  return sites;
}

DeviceLeaks group_by_holder(const Report& report, c10_mem::Device device,
                            const std::vector<GrowingSite>& sites) {
  const State& state = report.data().state;
  const auto caches = kv_cache_sites(report, device);
  const Retainers retainers(state, device);
  DeviceLeaks all{.device = device, .has_steps = sites.front().has_steps, .leaks = {}};
  std::map<std::pair<const Retention*, std::string>, Leak> groups;
  for (const GrowingSite& site : sites) {
    const Retention* const holder = retainers.of_origins(site.origins);
    const bool is_known = holder != nullptr && holder->has_holder();
    Leak& leak = groups[{holder, is_known ? "" : site.line}];
    // An earlier walk's "[native]" may be of other blocks from the same code.
    if (holder != nullptr && (is_known || site.bytes > 0))
      std::tie(leak.why, leak.remedy) = std::tie(holder->why, holder->remedy);
    if (leak.sites.empty()) {
      leak.gets_larger = site.gets_larger;
      leak.is_kv_cache = site.gets_larger && caches.contains({site.line, site.op});
    }
    leak.sites.push_back(static_cast<const Growth&>(site));
    if (is_known) leak.sites.back().held_by = leak.path = holder->path;
    leak.bytes_per_step += site.bytes_per_step;
    leak.bytes += site.reached;
    all.bytes_per_step += site.bytes_per_step;
    all.bytes += site.reached;
    all.bytes_now += site.bytes;
  }
  for (auto& [key, leak] : groups) all.leaks.push_back(std::move(leak));
  std::sort(all.leaks.begin(), all.leaks.end(), [](const Leak& a, const Leak& b) {
    return std::tie(b.bytes_per_step, a.path, a.sites[0].line) <
           std::tie(a.bytes_per_step, b.path, b.sites[0].line);
  });
  return all;
}

// One step's graph has fewer nodes than the step has ops, and is no leak however deep the model.
std::vector<LongGraph> graphs_of_many_steps(const State& state) {
  constexpr std::int64_t kLong = 1000;
  std::int64_t calls = 0;
  const auto& sums = state.analyses.rows.nodes;
  for (Id node = 1; node < sums.size(); ++node) calls += sums[node].calls;
  const std::int64_t least =
      std::max(kLong, calls / std::max<std::int64_t>(state.process.steps, 1));

  const Retainers retainers(state, c10_mem::kCPU);
  std::vector<LongGraph> graphs;
  for (const Retention& retention : retainers.all()) {
    if (retention.nodes >= least) graphs.push_back({retention.path, retention.nodes});
  }
  const Retention* const former = retainers.longest_graph();
  if (graphs.empty() && former != nullptr && former->nodes >= least)
    graphs.push_back({former->path, former->nodes, true});
  std::stable_sort(graphs.begin(), graphs.end(),
                   [](auto& a, auto& b) { return a.nodes > b.nodes; });
  return graphs;
}

// Pages take no RSS until they are written, which for a replay buffer lasts many steps.
std::optional<Block> unwritten_block(const Report& report, std::int64_t rise) {
  const auto& first = report.data().state.analyses.outside_tensors.levels.front();
  const MemoryView peak = report.peak(c10_mem::kCPU);
  std::optional<Block> largest;
  std::int64_t bytes = 0;
  for (const Block& block : peak.blocks) {
    const Attribution& owner = *block.attribution;
    const bool may_be_empty = owner.op == owner.scope || owner.op.starts_with("aten::empty");
    if (!may_be_empty || block.preexisting || owner.role != Role::kOther || block.size < rise / 8)
      continue;
    bytes += block.size;
    if (!largest || block.size > largest->size) largest = block;
  }
  return std::min(bytes, first.in_blocks) >= rise - rise / 8 ? largest : std::nullopt;
}

std::string why_no_rate(const State& state) {
  const replay::ProcessState& process = state.process;
  if (!process.options.profile_memory) return "it was recorded with profile_memory=False";
  if (process.steps >= std::int64_t{kFewestSteps}) return "";
  if (process.steps_are_calls()) {
    return fmt::format("it takes {} calls of a model or function, and there were {}",
                       kFewestSteps + 1, process.steps + 1);
  }
  if (process.steps == 0) return "there are no steps; mark them with opmem.step()";
  return fmt::format("it takes {} steps, and there {} {}", kFewestSteps,
                     process.steps == 1 ? "was" : "were", process.steps);
}

}  // namespace

Leaks leaks(const Report& report) {
  const State& state = report.data().state;
  Leaks found;
  found.steps = run_of(report).steps;
  if (state.process.steps_are_calls())
    found.callee = state.dictionary().texts[state.process.repeats.leader];
  found.cannot_tell = why_no_rate(state);
  found.follows_rss = state.analyses.outside_tensors.levels.size() >= kFewestSteps;
  found.has_retainers = state.process.options.with_retainers;
  for (const c10_mem::Device device : report.devices()) {
    const std::vector<GrowingSite> sites = growing_sites(state, device);
    if (!sites.empty()) found.devices.push_back(group_by_holder(report, device, sites));
  }
  std::vector<LongGraph> graphs = graphs_of_many_steps(state);
  found.resident = resident_growth(state, !graphs.empty());
  if (found.resident) {
    found.resident->graphs = std::move(graphs);
    found.resident->unwritten = unwritten_block(report, found.resident->bytes);
  }
  found.recompiled = recompiled_functions(state, found.resident.has_value());
  found.copy_on_write = copy_on_write(state);
  return found;
}

}  // namespace opmem::report
