// Shapes alone mislead: a mask's extent may be a multiple of the batch, and a transposed
// activation's may not. So this follows the batch from op to op, and then sets the weights'
// gradients apart.
#include "findings/advice/evidence/batch_blocks.h"

#include <numeric>
#include <set>

namespace opmem::report::advice {
namespace {

using Extents = std::vector<std::int64_t>;

constexpr std::size_t kMostSideBySide = 16;  // Of the tensors that one line grows by joining.

std::pair<std::int64_t, std::int64_t> elements_and_width(const Extents& shape) {
  return {std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>()),
          shape.empty() ? 0 : shape.back()};
}

class BatchFollower {
 public:
  explicit BatchFollower(const Program& program)
      : program_(program), follows_(program.history.lives.size()) {
    for (Index index = 1; index < follows_.size(); ++index) {
      const History::Life& life = program.life(index);
      follows_[index] = life.batch || life.block.role == Role::kInput;
      if (life.block.role != Role::kParameter) continue;
      Extents shape = program.shape_of(index);
      weight_sizes_.insert(life.block.requested);
      weights_.insert(shape);
      if (shape.size() == 2) weights_.insert({shape[1], shape[0]});
    }
  }

  /// Call it for a round's blocks in order of birth. Returns whether the block shrinks.
  bool follow(Index index, std::int64_t batch) {
    const History::Life& life = program_.life(index);
    const Extents shape = program_.shape_of(index);
    const bool is_weight_shaped = weights_.contains(shape);
    if (program_.is_compiled() && program_.op(life.op).outer != 0) {
      return life.block.role != Role::kGradient && life.block.role != Role::kParameter &&
             life.block.role != Role::kBuffer && !weight_sizes_.contains(life.block.requested);
    }
    const bool is_fed = takes_batch(program_.maker_of(index));
    follows_[index] = follows_[index] || is_fed ||
                      (shape.size() > 1 && shape.front() == batch && !is_weight_shaped);
    if (!follows_[index] || life.block.role == Role::kGradient ||
        life.block.role == Role::kParameter || life.block.role == Role::kBuffer)
      return false;
    if (life.block.tensor == 0) return scratch_shrinks(index);
    if (!program_.is_backward(life.op)) {
      activations_.insert(elements_and_width(shape));
      activation_sizes_.insert(life.block.requested);
      return true;
    }
    if (!is_weight_shaped) return true;
    const auto uses = program_.uses_of(index);
    return activations_.contains(elements_and_width(shape)) &&
           std::none_of(uses.begin(), uses.end(),
                        [&](const History::Use& use) { return program_.accumulates(use.op); });
  }

  /// A convolution's scratch is mostly its tensors in another layout, of which the weight stays.
  std::int64_t convolved_weight_bytes(Index index) const {
    const Index maker = program_.maker_of(index);
    const std::int64_t size = program_.life(index).block.requested;
    if (program_.life(index).block.tensor != 0 || activation_sizes_.contains(size) ||
        program_.name_of(maker).find("convolution") == std::string::npos)
      return 0;
    for (const History::Use& input : program_.inputs_of(maker)) {
      if (!follows_[input.life]) return std::min(size, program_.life(input.life).block.size);
    }
    return 0;
  }

 private:
  // It does if it is a copy of a tensor that does. cuBLAS's workspace is none, whatever its size.
  bool scratch_shrinks(Index index) const {
    const std::int64_t size = program_.life(index).block.requested;
    if (weight_sizes_.contains(size)) return false;
    if (index == program_.history.failure) return true;
    return convolved_weight_bytes(index) != 0 ||
           (activation_sizes_.contains(size) &&
            !program_.name_of(program_.maker_of(index)).ends_with("mm"));
  }

  bool takes_batch(Index op) {
    const auto [known, is_new] = takers_.try_emplace(op);
    if (!is_new) return known->second;
    const auto inputs = program_.inputs_of(op);
    return known->second =
               op != 0 && std::any_of(inputs.begin(), inputs.end(),
                                      [&](const auto& use) { return follows_[use.life]; });
  }

  const Program& program_;
  std::vector<bool> follows_;  // By life: it was computed from the batch.
  std::map<Index, bool> takers_;
  std::set<Extents> weights_;
  std::set<std::int64_t> weight_sizes_;
  std::set<std::pair<std::int64_t, std::int64_t>> activations_;
  std::set<std::int64_t> activation_sizes_;
};

// A loader makes batches on its own threads and ahead of their rounds, and holds a fixed number of
// them. So these are known by their code, which goes on making blocks of the batch's extent as it
// frees earlier ones.
std::vector<Index> loaded_batches(const Program& program, const std::vector<Round>& rounds,
                                  std::int64_t batch) {
  std::map<Id, std::vector<Index>> by_origin;
  for (const Index life : program.born_in(0, kNever)) {
    const History::Life& block = program.life(life);
    const Extents shape = program.shape_of(life);
    const Role role = block.block.role;
    if (!shape.empty() && shape.front() == batch && program.op(block.op).module == 0 &&
        !program.is_backward(block.op) && (role == Role::kInput || role == Role::kOther))
      by_origin[block.block.origin].push_back(life);
  }
  std::vector<Index> found;
  for (const auto& [origin, lives] : by_origin) {
    const Tick last_born = program.life(lives.back()).born;
    const bool is_renewed =
        last_born > rounds.front().begin &&
        std::any_of(lives.begin(), lives.end(), [&](Index life) {
          return program.life(life).died < std::max(last_born, rounds.back().begin);
        });
    const bool is_in_update = program.frame_in(program.state.process.origins[origin].place.stack,
                                               "/torch/optim/") != nullptr;
    // The program keeps these after their rounds, so smaller ones sum to the same.
    const bool pile_up = std::any_of(lives.begin(), lives.end(), [&](Index life) {
      const auto uses = program.uses_of(life);
      if (uses.empty()) return false;
      const auto next = std::partition_point(rounds.begin(), rounds.end(), [&](const Round& each) {
        return each.begin < uses.back().tick;
      });
      return rounds.end() - next > 2 && next[2].end < program.life(life).died;
    });
    if (is_renewed && !is_in_update && !pile_up)
      found.insert(found.end(), lives.begin(), lives.end());
  }
  return found;
}

// There are fewer of the samples that a smaller batch is stacked from, if they are made for it.
void add_samples(const Program& program, Index stacked, BatchBlocks& found) {
  const Index maker = program.op(program.life(stacked).op).outer;
  if (program.name_of(maker) != "aten::stack") return;
  const std::span<const Index> later = program.outer_ops_in(program.op(maker).end, kNever);
  const auto next = std::find_if(later.begin(), later.end(),
                                 [&](Index op) { return program.op(op).module != 0; });
  for (const History::Use& sample : program.inputs_of(maker)) {
    if (next != later.end() && program.life(sample.life).died < program.op(*next).begin)
      found.batch_of[sample.life] = found.batch_of[stacked];
  }
}

void find_regrown(const Program& program, std::int64_t batch, BatchBlocks& found) {
  std::map<Id, std::vector<Index>> alive;  // By code.
  for (const Index life : program.born_in(0, kNever)) {
    const History::Life& later = program.life(life);
    if (program.op(later.op).module != 0 || program.is_backward(later.op)) continue;
    const Extents shape = program.shape_of(life);
    if (shape.empty() || shape.front() <= batch) continue;
    std::vector<Index>& older = alive[program.code_of(life)];
    std::erase_if(older, [&](Index each) { return program.life(each).died < later.born; });
    for (const Index each : older) {
      const Extents before = program.shape_of(each);
      const std::int64_t rows = shape.front() - before.front();
      if (before.size() == shape.size() && rows > 0 && rows <= batch && found.next_bytes[each] == 0)
        found.next_bytes[each] = later.block.size / shape.front() * rows;
    }
    if (later.died != kNever && older.size() < kMostSideBySide) older.push_back(life);
  }
}

}  // namespace

BatchBlocks batch_blocks(const Program& program, const std::vector<Round>& rounds,
                         std::int64_t rows_per_sample) {
  BatchBlocks found;
  found.batch_of.resize(program.history.lives.size());
  found.fixed_bytes.resize(program.history.lives.size());
  found.next_bytes.resize(program.history.lives.size());
  BatchFollower follower(program);
  const auto site_of = [&](Index life) {
    return std::pair(program.code_of(life), program.origin(life).place.module);
  };
  // What piles up from round to round sums to the same with smaller batches. A batch itself shrinks
  // only if each round makes its own; and Trainer loads all of a step's at once.
  std::set<std::pair<Id, Id>> piling;
  std::set<std::pair<Id, Id>> renewed;
  std::map<std::pair<Id, Id>, std::map<std::size_t, Tick>>
      deaths;  // The latest, by site and round.
  for (std::size_t place = 0; place < rounds.size(); ++place) {
    const Round& round = rounds[place];
    for (const Index life : program.born_in(round.prepared, round.end)) {
      const Extents shape = program.shape_of(life);
      const bool is_early = program.life(life).born < round.begin;
      if (is_early && program.op(program.life(life).op).module == 0 &&
          (shape.empty() || shape.front() != round.batch || program.loop() == Loop::kTrainer))
        continue;
      if (!follower.follow(life, round.batch)) continue;
      found.batch_of[life] = round.batch;
      found.fixed_bytes[life] = follower.convolved_weight_bytes(life);
      Tick& died = deaths[site_of(life)][place];
      died = std::max(died, program.life(life).died);
      if (place + 1 < rounds.size() && program.life(life).died <= rounds[place + 1].end)
        renewed.insert(site_of(life));
    }
  }
  // Other models' rounds may come before the site's own next one.
  for (const auto& [site, by_round] : deaths) {
    for (const auto& [place, died] : by_round) {
      const auto own = by_round.upper_bound(place);
      if (own == by_round.end() && by_round.size() > 1) continue;
      const std::size_t next = own == by_round.end() ? place + 1 : own->first;
      // In `out = model(x)`, the older result is freed just after the next round.
      if (next + 1 < rounds.size()) {
        (died > rounds[next + 1].begin ? piling : renewed).insert(site);
      } else if (next < rounds.size() && place == by_round.begin()->first) {
        (died > rounds[next].end ? piling : renewed).insert(site);
      }
    }
  }
  for (const Round& round : rounds) {
    for (const Index life : program.born_in(round.prepared, round.end)) {
      const bool is_input =
          program.life(life).born < round.begin && program.op(program.life(life).op).module == 0;
      const bool piles = piling.contains(site_of(life)) && program.life(life).died > round.end;
      if (piles || (is_input && !renewed.contains(site_of(life)))) found.batch_of[life] = 0;
    }
  }
  const std::int64_t batch =
      std::max_element(rounds.begin(), rounds.end(), [](const Round& a, const Round& b) {
        return a.batch < b.batch;
      })->batch;
  find_regrown(program, batch, found);
  if (program.loop() == Loop::kTrainer) return found;
  for (const std::int64_t extent : std::set{batch, batch / rows_per_sample}) {
    for (const Index life : loaded_batches(program, rounds, extent)) {
      found.batch_of[life] = extent;
      add_samples(program, life, found);
    }
  }
  return found;
}

}  // namespace opmem::report::advice
