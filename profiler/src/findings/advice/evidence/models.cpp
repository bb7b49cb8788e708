#include "findings/advice/evidence/models.h"

namespace opmem::report::advice {
namespace {

std::vector<Index> weights_read_by(const Program& program, const History::ModuleCall& call) {
  std::vector<Index> weights;
  for (const History::Use& use : program.uses_in(call.begin, call.end)) {
    if (program.life(use.life).block.role == Role::kParameter && !program.is_sharding(use.life))
      weights.push_back(use.life);
  }
  return weights;
}

}  // namespace

// Calls that share a weight are one model's. So are those of a model and the one that replaces it,
// as in the next fold, or where its weights are fetched anew for each call.
Models::Models(const Program& program) {
  std::vector<Index> owners(program.history.lives.size());
  std::map<Id, Index> latest;  // By path: a weight of the last call.
  for (const Index root : program.model_calls()) {
    const History::ModuleCall& call = program.call(root);
    const std::vector<Index> weights = weights_read_by(program, call);
    if (weights.empty()) continue;
    const auto shared =
        std::find_if(weights.begin(), weights.end(), [&](Index each) { return owners[each] != 0; });
    const Index before = std::exchange(latest[call.path], weights.front());
    Index model = weights.front();
    if (shared != weights.end()) {
      model = owners[*shared];
    } else if (before != 0 && program.life(before).died < call.end) {
      model = owners[before];
    } else {
      ++count_;
    }
    for (const Index weight : weights) owners[weight] = model;
    by_root_[root] = model;
  }
}

Index Models::of(const History::ModuleCall& call) const {
  const auto found = by_root_.find(call.root);
  return found == by_root_.end() ? 0 : found->second;
}

}  // namespace opmem::report::advice
