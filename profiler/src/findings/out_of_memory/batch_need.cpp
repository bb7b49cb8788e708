#include "findings/out_of_memory/batch_need.h"

#include <map>

#include "findings/growth/growing_sites.h"

namespace opmem::report {
namespace {

using replay::analyses::BatchDemand;

// An origin also differs by its ops' shapes and by scopes such as "step 7", which this leaves out.
using SiteKey = std::tuple<std::string, Id, Id, Id>;
using SitesByKey = std::map<SiteKey, BatchDemand::Site>;

SiteKey site_key(const State& state, Id id) {
  const replay::Origin& origin = state.process.origins[id];
  const replay::Node& node = state.tree().nodes[origin.node];
  return {node.op == 0 ? "" : op_of(state, origin), node.op == 0 ? 0 : node.name,
          origin.place.stack, origin.place.module};
}

SitesByKey merge_sites(const State& state, const std::vector<BatchDemand::Site>& sites) {
  SitesByKey merged;
  for (const BatchDemand::Site& site : sites) {
    BatchDemand::Site& sum = merged[site_key(state, site.origin)];
    sum.largest = std::max(sum.largest, site.largest);
    sum.level = std::max(sum.level, site.level);
  }
  return merged;
}

// Scales all of an earlier batch by the most that any site's blocks have grown since.
std::optional<std::int64_t> scaled_need(const State& state,
                                        const replay::analyses::Failure& failure,
                                        const BatchDemand& earlier, const SitesByKey& known) {
  constexpr std::int64_t kSmallestShare = 256;  // Smaller blocks, such as indices, vary freely.
  constexpr std::int64_t kExcessShare = 4;      // The first batch's input counts as setup.
  const BatchDemand& batch = failure.demands.current;
  std::vector<BatchDemand::Site> reached = batch.sites;
  reached.push_back({failure.moment.origin, failure.requested, batch.own + failure.requested});
  std::vector<std::pair<BatchDemand::Site, BatchDemand::Site>> pairs;
  double scale = 1;
  for (const auto& [key, now] : merge_sites(state, reached)) {
    const auto before = known.find(key);
    if (before == known.end()) continue;
    pairs.emplace_back(now, before->second);
    if (now.largest >= earlier.own_peak / kSmallestShare && before->second.largest > 0)
      scale = std::max(scale, static_cast<double>(now.largest) / before->second.largest);
  }
  const auto scaled = [&](std::int64_t bytes) {
    constexpr double kBeyondAnyDevice = 0x1p60;
    return static_cast<std::int64_t>(std::min(scale * bytes, kBeyondAnyDevice));
  };

  // A batch that holds more than its blocks' sizes explain, as in a longer loop, is of another
  // kind.
  std::int64_t excess = 0;
  for (const auto& [now, before] : pairs)
    excess = std::max(excess, now.level - scaled(before.level));
  if (excess > earlier.own_peak / kExcessShare) return std::nullopt;

  const std::int64_t older = std::max(failure.moment.ledger.pools_in_use - batch.own,
                                      earlier.pools_peak - earlier.own_peak);
  return older + scaled(earlier.own_peak) + excess;
}

std::int64_t leaked_bytes(const State& state, const replay::Origin& origin) {
  std::int64_t bytes = 0;
  for (const GrowingSite& site : growing_sites(state, state.dictionary().device(origin.device)))
    bytes += site.has_steps ? site.reached : 0;
  return bytes;
}

}  // namespace

std::optional<std::int64_t> batch_need(const State& state, const replay::analyses::Failure& failure,
                                       bool has_large_gaps) {
  const replay::analyses::DeviceDemands& demands = failure.demands;
  const replay::Moment& moment = failure.moment;
  const replay::Origin& origin = state.process.origins[moment.origin];
  const replay::Phase phase = state.tree().nodes[origin.node].phase;
  const bool is_in_model = moment.pass != adapter::Pass::kNone || phase != replay::Phase::kForward;
  // The optimizer's state is still to come.
  if (!demands.has_update && (demands.has_backward || phase != replay::Phase::kForward))
    return std::nullopt;

  // In a loop that marks no steps, the earlier turns are part of the current batch.
  const bool has_finished = !demands.largest.sites.empty();
  const BatchDemand& earlier = has_finished ? demands.largest : demands.current;
  const SitesByKey known =
      has_finished || is_in_model ? merge_sites(state, earlier.sites) : SitesByKey{};
  const bool is_repeat = known.contains(site_key(state, moment.origin));
  const bool is_strong =
      is_repeat && has_finished && (demands.has_update || moment.pass == adapter::Pass::kInference);
  if ((is_in_model && !is_repeat) || (!is_strong && !has_large_gaps)) return std::nullopt;

  const std::int64_t asked = moment.ledger.pools_in_use + failure.requested;
  const std::optional<std::int64_t> need =
      is_repeat ? scaled_need(state, failure, earlier, known) : asked + demands.largest.own_peak;
  if (!need) return std::nullopt;
  // Closing gaps is no cure for a leak, so the job must have room to run as long again.
  return std::max(*need, asked) + leaked_bytes(state, origin);
}

// A large block can leave a page in part unused at each end. Few do, since most have neighbours:
// benchmarks/fragmentation.py checks this allowance.
std::int64_t page_rounding(const replay::analyses::Failure& failure, std::int64_t need) {
  constexpr std::int64_t kPage = std::int64_t{20} << 20;
  constexpr std::int64_t kMostPages = 16;
  if (!failure.scarcity) return 0;  // It is not PyTorch's allocator.
  std::int64_t blocks = 1;
  for (const replay::analyses::Holding& holding : failure.held) blocks += holding.count;
  return std::min(2 * blocks * kPage, kMostPages * kPage + need / 100);
}

}  // namespace opmem::report
