#include "findings/growth/growing_sites.h"

#include "findings/growth/trend.h"
#include "findings/retainers/retainers.h"

namespace opmem::report {
namespace {

struct SiteHistory {
  std::vector<std::int64_t> bytes, blocks;  // At each mark.
  std::vector<Id> origins;
};

// Marks that are many steps apart can fall ever later in the epoch, and so see a list that each
// epoch clears as one that only grows.
bool falls_between_marks(const replay::analyses::Growth& analysis, const SiteHistory& site) {
  const std::int64_t earlier = site.blocks[site.blocks.size() / 2];
  if (analysis.spacing == 1 || site.blocks.back() - earlier < 8) return false;
  std::int64_t fewest = 0;
  for (const Id origin : site.origins) fewest += analysis.fewest_before[origin];
  const Series settled = Series(site.blocks).subspan(site.blocks.size() / 4);
  return fewest <= *std::min_element(settled.begin(), settled.end());
}

std::vector<GrowingSite> sites_by_step(const State& state, Id device) {
  const replay::analyses::Growth& analysis = state.analyses.growth;
  const std::size_t count = analysis.marks.size();
  if (count < kFewestSteps) return {};

  std::map<std::pair<std::string, std::string>, SiteHistory> sites;
  std::map<Id, SiteHistory*> site_of;
  std::vector<std::int64_t> steps;
  bool has_counts = true;
  for (const auto& mark : analysis.marks) {
    for (const auto& [id, bytes, blocks] : mark.held) {
      const replay::Origin& origin = state.process.origins[id];
      if (origin.device != device) continue;
      SiteHistory*& site = site_of[id];
      if (site == nullptr) {
        site = &sites[{line_of(state, origin.node, origin.place.stack), op_of(state, origin)}];
        site->bytes.resize(count);
        site->blocks.resize(count);
        site->origins.push_back(id);
      }
      site->bytes[steps.size()] += bytes;
      site->blocks[steps.size()] += blocks;
      has_counts = has_counts && blocks > 0;
    }
    steps.push_back(mark.step);
  }

  std::vector<GrowingSite> growing;
  for (auto& [key, site] : sites) {
    const std::int64_t rate = rate_of_site(steps, site.bytes, has_counts ? site.blocks : Series{});
    if (rate == 0 || (has_counts && falls_between_marks(analysis, site))) continue;
    std::int64_t now = 0;
    for (const Id origin : site.origins) now += analysis.live[origin];
    growing.push_back({{key.first, key.second, rate, now},
                       std::move(site.origins),
                       std::max(now, site.bytes.back())});
    growing.back().gets_larger = has_counts && site.blocks.back() <= site.blocks[count / 2];
  }
  return growing;
}

// Calls that took a small part of the run, as a warm-up does, say nothing of the rest.
bool steps_leave_most_out(const State& state) {
  const replay::analyses::Gains& gains = state.analyses.gains;
  return !gains.is_off && (state.process.steps < std::int64_t{kFewestSteps} ||
                           gains.last_step - gains.setup_end < gains.clock - gains.last_step);
}

}  // namespace

std::vector<GrowingSite> growing_sites(const State& state, c10_mem::Device device) {
  const Id id = state.dictionary().id_of(device);
  std::vector<GrowingSite> sites = sites_by_step(state, id);
  if (sites.empty() && steps_leave_most_out(state)) sites = gaining_sites(state, device);
  std::stable_sort(sites.begin(), sites.end(), [](const Growth& a, const Growth& b) {
    return a.bytes_per_step > b.bytes_per_step;
  });
  return sites;
}

std::vector<Growth> growth(const State& state, c10_mem::Device device) {
  const std::vector<GrowingSite> sites = growing_sites(state, device);
  if (sites.empty()) return {};
  const Retainers retainers(state, device);
  std::vector<Growth> listed;
  for (const GrowingSite& site : sites) {
    listed.push_back(static_cast<const Growth&>(site));
    const Retention* const holder = retainers.of_origins(site.origins);
    if (holder != nullptr && holder->has_holder()) listed.back().held_by = holder->path;
  }
  return listed;
}

}  // namespace opmem::report
