// Growth where there are no steps. docs/leaks.md summarises the rule.
#include "findings/growth/growing_sites.h"
#include "findings/retainers/retainers.h"
#include "strings/strings.h"

namespace opmem::report {
namespace {

using replay::analyses::Gains;

constexpr std::int64_t kFewestRounds = 8;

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

// One call makes many blocks too: a forward pass one in each layer, and a native library any
// number. So blocks count as rounds of a loop only if something else shows that there were rounds.
bool is_repeated(const State& state, Id id, const Retainers& retainers) {
  const replay::Origin& origin = state.process.origins[id];
  const auto& [keys, nodes] = std::tie(state.tree().keys, state.tree().nodes);
  Id outermost = origin.node;
  while (keys[outermost].parent != 0) outermost = keys[outermost].parent;
  const bool is_in_scope = outermost != 0 && nodes[outermost].op == 0;
  if (is_in_scope && state.analyses.rows.nodes[outermost].calls >= kFewestRounds) return true;

  // Neither malloc's blocks nor those of PyTorch's files have holders.
  if (!origin.traits().is_tensor && !origin.traits().is_planned) return false;
  if (!state.process.note(kImportedNote).empty()) return false;
  if (origin.place.module != 0) {
    const auto& callees = state.process.repeats.callees;
    return std::any_of(callees.begin(), callees.end(),
                       [](const auto& each) { return each.second.calls >= kFewestRounds; });
  }
  const Retention* const holder = retainers.of_origin(id);
  if (holder == nullptr || !holder->has_holder())
    return !state.process.has_passes || nodes[origin.node].op == 0;
  const bool is_one_graph = (holder->flags & adapter::kThroughGraph) != 0 &&
                            holder->path.find("[*]") == std::string::npos;
  return !is_one_graph;
}

bool keeps_gaining(const State& state, const replay::Origin& origin, const Gains::Site& site) {
  const Gains& gains = state.analyses.gains;
  // With no stack, one origin stands for many lines.
  if (site.most_blocks < (origin.place.stack != 0 ? 1 : 2) * kFewestRounds ||
      site.bytes_at_most <= 0)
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

std::vector<GrowingSite> gaining_sites(const State& state, c10_mem::Device device) {
  const Id device_id = state.dictionary().id_of(device);
  std::optional<Retainers> retainers;
  const auto& all = state.analyses.gains.sites;
  std::map<std::pair<std::string, std::string>, GrowingSite> sites;
  for (Id id = 0; id < all.size(); ++id) {
    const replay::Origin& origin = state.process.origins[id];
    const Gains::Site& gained = all[id];
    if (origin.device != device_id || !keeps_gaining(state, origin, gained) ||
        is_part_of_model(state, origin)) {
      continue;
    }
    if (!retainers) retainers.emplace(state, device);
    if (!is_repeated(state, id, *retainers)) continue;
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
