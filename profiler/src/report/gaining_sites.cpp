// Growth where there are no steps. docs/growth.md states the rule.
#include "report/growth.h"

namespace opmem::report {
namespace {

using replay::analyses::Gains;

// A model's layers, and their gradients and state, are as many blocks of one site.
bool is_part_of_model(const State& state, const replay::Origin& origin) {
  if (state.tree().nodes[origin.node].phase != replay::Phase::kForward) return true;
  const replay::Dictionary& names = state.dictionary();
  for (Id stack = origin.place.stack; stack != 0; stack = names.stacks[stack].caller) {
    const replay::Frame& frame = names.frames[names.stacks[stack].frame];
    if (names.texts[frame.function].ends_with("__init__") &&
        names.texts[frame.file].find("torch/nn/modules/") != std::string::npos) {
      return true;
    }
  }
  return false;
}

bool keeps_gaining(const State& state, const replay::Origin& origin, const Gains::Site& site) {
  const Gains& gains = state.analyses.gains;
  // With no stack, one origin stands for many lines.
  if (site.most_blocks < (origin.place.stack != 0 ? 8 : 16) || site.bytes_at_most <= 0)
    return false;
  if (site.clock_at_most <= gains.setup_end) return false;

  // The site has gone on and gained no more, as a full cache does; or the program has moved on.
  const auto has_stopped = [&](std::int64_t since, std::int64_t until) {
    return since * 10 >= until + since && since > 2 * (until / site.most_blocks - 1);
  };
  if (has_stopped(site.births - site.births_at_most, site.births_at_most)) return false;
  if (has_stopped((gains.clock - site.clock_at_most) / 2, site.clock_at_most - site.began + 1))
    return false;

  // A whole program frees what its main function held as that returns.
  const bool is_exit = site.fell == gains.clock && !state.process.note(replay::notes::kRun).empty();
  return site.fell_from * 2 <= site.most_blocks || is_exit;
}

}  // namespace

std::vector<GrowingSite> gaining_sites(const State& state, Id device) {
  const auto& all = state.analyses.gains.sites;
  std::map<std::pair<std::string, std::string>, GrowingSite> sites;
  for (Id id = 0; id < all.size(); ++id) {
    const replay::Origin& origin = state.process.origins[id];
    const Gains::Site& gained = all[id];
    if (origin.device != device || !keeps_gaining(state, origin, gained) ||
        is_part_of_model(state, origin)) {
      continue;
    }
    GrowingSite& site =
        sites[{line_of(state, origin.node, origin.place.stack), op_of(state, origin)}];
    site.bytes_per_step += std::max<std::int64_t>(gained.bytes_at_most / gained.most_blocks, 1);
    site.bytes += gained.bytes;
    site.reached += std::max(gained.bytes, gained.bytes_at_most);
    site.origins.push_back(id);
  }
  std::vector<GrowingSite> gaining;
  for (auto& [key, site] : sites) {
    std::tie(site.line, site.op) = key;
    site.has_steps = false;
    gaining.push_back(std::move(site));
  }
  return gaining;
}

}  // namespace opmem::report
