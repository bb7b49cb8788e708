// `check --max-growth`.
#include <map>

#include "cli/commands/gate.h"
#include "render/text/growth_text.h"

namespace opmem::cli {
namespace {

constexpr const char* kMaxGrowth = "--max-growth";

// Returns whether any figure is over.
bool limit_rates(const Outline& trace, const report::Leaks& leaks, std::int64_t most, Gate& gate) {
  bool over = false;
  for (const auto& peak : trace.peaks) {
    const c10_mem::Device device = peak.first;
    const auto found = std::find_if(leaks.devices.begin(), leaks.devices.end(),
                                    [&](const auto& each) { return each.device == device; });
    const bool grows = found != leaks.devices.end();
    if (!grows && leaks.no_rate) continue;
    const char* const unit = grows && !found->has_steps ? " growth a block" : " growth a step";
    over |=
        gate.limit(trace, device.str() + unit, grows ? found->bytes_per_step : 0, most, kMaxGrowth);
  }
  if (leaks.follows_rss) {
    over |= gate.limit(trace, "RSS growth a step, outside tensors,",
                       leaks.resident ? leaks.resident->bytes_per_step : 0, most, kMaxGrowth);
  } else if (!leaks.no_rate) {
    fmt::print("note {}: the trace lacks RSS by step, so only its blocks are checked\n",
               trace.label());
  }
  return over;
}

}  // namespace

void limit_growth(const Run& run, std::int64_t most, Gate& gate) {
  std::vector<report::Leaks> all;
  std::map<Rank, std::int64_t> steps_of_rank;
  for (const Outline* trace : run.traces) {
    all.push_back(report::leaks(load_trace(trace->path).report));
    std::int64_t& steps = steps_of_rank[trace->process.rank];
    steps = std::max(steps, all.back().steps);
  }
  const std::set<Rank> ranks = run.ranks();
  std::set<Rank> led;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Outline& trace = *run.traces[i];
    const report::Leaks& leaks = all[i];
    const Rank rank = trace.process.rank;
    // A launcher or a loader's worker has no steps of its own, and needs none unless it grows.
    const bool leads =
        ranks.contains(rank) && leaks.steps == steps_of_rank[rank] && led.insert(rank).second;
    const bool lacks_rate = std::any_of(leaks.devices.begin(), leaks.devices.end(),
                                        [](const auto& each) { return !each.has_steps; });
    if (lacks_rate || (leads && leaks.no_rate)) {
      const std::string cause =
          leaks.no_rate ? report::no_rate_text(leaks) : "it grows outside its steps";
      gate.cannot_tell(fmt::format("{} has no growth by step: {}", trace.label(), cause), &trace);
    }
    bool over = limit_rates(trace, leaks, most, gate);
    const std::int64_t steps = std::max<std::int64_t>(steps_of_rank[rank], 1);
    if (leaks.copy_on_write) {
      over |= gate.limit(trace, "copy-on-write a step", leaks.copy_on_write->copied / steps, most,
                         kMaxGrowth);
    }
    if (!leaks.resident && !leaks.recompiled.empty()) {
      over |= gate.limit(trace, "RSS growth a step, with compilations,",
                         leaks.recompiled[0].bytes / steps, most, kMaxGrowth);
    }
    if (over) fmt::print("{}", report::growth_text(leaks, {}));
  }
}

}  // namespace opmem::cli
