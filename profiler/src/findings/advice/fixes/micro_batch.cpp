// `micro_batch`: smaller batches, and in training, gradients that are summed over several.

#include <set>

#include "findings/advice/evidence/batch_split.h"
#include "findings/advice/evidence/cudnn_workspaces.h"
#include "findings/advice/evidence/op_call.h"
#include "findings/advice/fix.h"

namespace opmem::report::advice {
namespace {

// Where each run of backward ops ends.
std::vector<Tick> backward_ends(const Program& program) {
  std::vector<Tick> ends;
  bool is_open = false;
  for (const Index op : program.outer_ops()) {
    if (!program.is_backward(op)) {
      is_open = false;
      continue;
    }
    if (!std::exchange(is_open, true)) ends.emplace_back();
    ends.back() = program.op(op).end;
  }
  return ends;
}

// Which calls that are not trained still run on the batches of a training.
class Companions {
 public:
  Companions(const Program& program, const std::vector<Tick>& backward_ends)
      : program_(program), backwards_(backward_ends.size()) {
    for (const Index index : program.model_calls()) {
      const History::ModuleCall& call = program.call(index);
      const auto next = std::lower_bound(backward_ends.begin(), backward_ends.end(), call.begin);
      if (next != backward_ends.end()) followed_by_[call.stack].insert(*next);
      if (!program.is_in_training(call)) continue;
      batches_.insert(call.batch);
      paths_.insert(call.path);
      stacks_.insert(call.stack);
      weights_.insert(first_weight(call));
    }
  }

  /// A model that is never trained, such as a teacher; or one that is trained only in some steps.
  bool has(const History::ModuleCall& call) const {
    if (paths_.empty()) return false;
    const Index weight = first_weight(call);
    if (!paths_.contains(call.path) || (weight != 0 && !weights_.contains(weight)))
      return !is_evaluation(call);
    return call.training && call.stack != 0 && stacks_.contains(call.stack) &&
           !program_.recorded_in(call.begin, call.end).empty();
  }

 private:
  // As of an averaged copy. A teacher takes the training's batch, or runs before most backwards.
  bool is_evaluation(const History::ModuleCall& call) const {
    if (backwards_ == 0 || call.stack == 0 || call.batch <= 0) return false;
    const auto found = followed_by_.find(call.stack);
    return found == followed_by_.end() ||
           (!batches_.contains(call.batch) && 3 * found->second.size() < backwards_);
  }

  // It tells apart two models of one class. FSDP's weights are new in each call.
  Index first_weight(const History::ModuleCall& call) const {
    if (program_.is_sharded() || program_.is_compiled()) return 0;
    for (const History::Use& use : program_.uses_in(call.begin, call.end)) {
      if (program_.life(use.life).block.role == Role::kParameter) return use.life;
    }
    return 0;
  }

  const Program& program_;
  const std::size_t backwards_;
  std::map<Id, std::set<Tick>> followed_by_;  // By stack: the ends of the next backwards.
  std::set<std::int64_t> batches_;
  std::set<Id> paths_;
  std::set<Id> stacks_;
  std::set<Index> weights_;
};

std::vector<Round> rounds_of(const Program& program, bool training) {
  const std::vector<Tick> ends = backward_ends(program);
  const Companions companions(program, ends);
  const std::vector<Tick>& steps = program.history.steps;
  std::vector<Round> rounds;
  Tick free_from = 0;
  for (const Index index : program.model_calls()) {
    const History::ModuleCall& call = program.call(index);
    const bool trains = program.is_in_training(call);
    if (!trains && companions.has(call)) continue;
    Tick end = call.end;
    for (const Index op : program.recorded_in(call.begin, trains ? call.end : 0)) {
      if (program.op(op).backward != 0)
        end = std::max(end, program.op(program.op(op).backward).end);
    }
    const auto backward = std::lower_bound(ends.begin(), ends.end(), end);
    if (trains) end = end == call.end || backward == ends.end() ? kNever : *backward;
    if (trains == training && !rounds.empty() && call.begin < rounds.back().end) {
      rounds.back().end = std::max(rounds.back().end, end);
    } else if (trains == training) {
      const auto step = std::lower_bound(steps.begin(), steps.end(), call.begin);
      const bool after_update = training && step != steps.begin();
      rounds.push_back({std::max(free_from, after_update ? *std::prev(step) : 0), call.begin, end,
                        call.batch, call.stack});
    }
    free_from = std::max(free_from, end);
  }
  return rounds;
}

// With accumulation, each gradient is there before backward, which computes another to add to it.
struct Accumulation {
  Spans sums;
  Deaths older;

  Accumulation(const Program& program, const std::vector<Round>& rounds) {
    for (const Round& round : rounds) {
      std::int64_t missing = 0;  // Where the round never ended: the gradients still to come.
      std::set<Index> weights;
      for (const History::Use& use :
           program.uses_in(round.begin, round.end == kNever ? kNever : 0)) {
        const History::Life& life = program.life(use.life);
        if (life.leaf && weights.insert(use.life).second) missing += life.block.size;
      }
      for (const Index life : program.born_in(round.begin, round.end)) {
        if (program.life(life).block.role != Role::kGradient || program.is_sharded()) continue;
        missing -= program.life(life).block.size;
        sums.push_back({program.life(life).block.size, round.begin, added_at(program, life)});
      }
      if (missing > 0 && !program.is_sharded() && !has_older_gradients(program, round))
        sums.push_back({missing, round.begin, kNever});
    }
    for (Index index = 1; index < program.history.lives.size(); ++index) {
      const History::Life& life = program.life(index);
      if (life.block.role != Role::kGradient) continue;
      const auto round = std::partition_point(
          rounds.begin(), rounds.end(), [&](const Round& each) { return each.end < life.died; });
      // FSDP frees each whole gradient, and keeps only its shard.
      const auto own = std::partition_point(
          rounds.begin(), rounds.end(), [&](const Round& each) { return each.end < life.born; });
      if (program.is_sharding(index) && own != rounds.end() && own->begin < life.born &&
          life.died > own->end)
        sums.push_back({life.block.size, own->begin, life.born});
      if (round != rounds.end() && life.born < round->begin && life.died != kNever)
        older.add(program, index, round->begin);
    }
  }

  static Tick added_at(const Program& program, Index life) {
    if (program.accumulates(program.life(life).op)) return program.life(life).born;
    for (const History::Use& use : program.uses_of(life)) {
      if (program.accumulates(use.op)) return program.outer(use.op).end;
    }
    return program.life(life).born;
  }

  static bool has_older_gradients(const Program& program, const Round& round) {
    const auto& lives = program.history.lives;
    return std::any_of(lives.begin(), lives.end(), [&](const History::Life& life) {
      return life.block.role == Role::kGradient && life.born < round.begin && life.died == kNever;
    });
  }
};

bool has_batch_norm(const Program& program, const std::vector<Round>& rounds) {
  return std::any_of(rounds.begin(), rounds.end(), [&](const Round& round) {
    const auto uses = program.uses_in(round.begin, round.end);
    return std::any_of(uses.begin(), uses.end(), [&](const History::Use& use) {
      return program.call(program.op(use.op).module).training &&
             program.name_of(use.op) == "aten::batch_norm";
    });
  });
}

// Where each optimizer's step ends, or GradScaler skips one. The steps that the user marks may be
// others.
std::vector<Tick> update_ends(const Program& program) {
  std::vector<Tick> ends;
  for (Index op = 1; op < program.history.ops.size(); ++op) {
    const std::string& name = program.name_of(op);
    if (name.starts_with("Optimizer.step#LBFGS")) return {};  // It runs one batch many times.
    if (program.op(op).end != kNever &&
        (name.starts_with("Optimizer.step#") || name == "aten::_amp_update_scale_"))
      ends.push_back(program.op(op).end);
  }
  std::sort(ends.begin(), ends.end());
  return ends;
}

// The history of a long run leaves out steps, and so perhaps some of an update's batches.
bool has_whole_updates(const Program& program, const std::vector<Tick>& updates) {
  const std::vector<Tick>& steps = program.history.steps;
  const bool is_whole = std::ssize(steps) >= program.state.process.steps;
  return !updates.empty() && (is_whole || updates.size() >= steps.size());
}

struct RoundsPerStep {
  std::int64_t batches = 0;        // That one update sums today. 0 if it is not known.
  bool has_several_kinds = false;  // From different lines, as for an adversarial example.
};

RoundsPerStep rounds_per_step(const Search& search, const std::vector<Round>& rounds,
                              std::int64_t batch) {
  const Program& program = search.program;
  const std::vector<Tick> updates = update_ends(program);
  const std::vector<Tick>& steps = updates.empty() ? program.history.steps : updates;
  std::map<std::ptrdiff_t, std::map<std::vector<Id>, std::int64_t>> counts;
  std::set<std::ptrdiff_t> with_largest;  // Another phase may sum more, of smaller batches.
  RoundsPerStep found;
  for (const Round& round : rounds) {
    const auto step = std::lower_bound(steps.begin(), steps.end(), round.begin);
    if (step == steps.end()) continue;
    found.has_several_kinds |= round.end != kNever && *step < round.end;  // As in a GAN.
    auto& kinds = counts[step - steps.begin()];
    ++kinds[search.statements.lines_in(round.stack)];
    if (round.batch == batch) with_largest.insert(step - steps.begin());
    // Before the first step there may have been a trial run.
    found.has_several_kinds |= kinds.size() > 1 && (step != steps.begin() || steps.size() == 1);
  }
  if (!has_whole_updates(program, updates)) return found;
  std::map<std::int64_t, std::size_t> steps_by_count;
  for (const std::ptrdiff_t step : with_largest) {
    std::int64_t most = 0;
    for (const auto& [lines, count] : counts[step]) most = std::max(most, count);
    ++steps_by_count[most];
  }
  // An epoch's last update may sum fewer. More follow an update that the program skipped.
  if (!steps_by_count.empty() && 2 * steps_by_count.rbegin()->second > with_largest.size())
    found.batches = steps_by_count.rbegin()->first;
  return found;
}

// Not one of several slices of a larger tensor.
bool is_whole(const Program& program, const Operand& operand) {
  const Index life = operand.argument->life;
  constexpr std::int64_t kRounding = 512;
  const std::int64_t bytes = operand.elements() * operand.argument->item_size;
  return life != 0 && program.life(life).block.size < std::max(2 * bytes, kRounding + 1);
}

// Classifier-free guidance gives the model `torch.cat([latents] * 2)`.
std::int64_t copies_joined_for(const Program& program, const Round& round) {
  for (const Index op : program.outer_ops_in(round.prepared, round.begin)) {
    if (program.name_of(op) != "aten::cat") continue;
    const OpCall call(program, op);
    const auto copies = static_cast<std::int64_t>(call.inputs.size());
    if (copies < 2 || call.results.empty() || call.results[0].rank() == 0) continue;
    const Operand& first = call.inputs[0];
    const auto is_copy = [&](const Operand& each) { return each.storage() == first.storage(); };
    if (call.results[0].sizes[0] == round.batch && first.rank() != 0 &&
        first.sizes[0] * copies == round.batch && std::ranges::all_of(call.inputs, is_copy) &&
        is_whole(program, first))
      return copies;
  }
  return 1;
}

// TRL's preference trainers give the model a chosen and a rejected row for each sample.
std::int64_t rows_per_sample(const Program& program, const std::vector<Round>& rounds) {
  for (const Round& round : rounds) {
    if (const std::int64_t copies = copies_joined_for(program, round); copies > 1) return copies;
  }
  for (const Index call : program.model_calls()) {
    for (const char* const trainer :
         {"/dpo_trainer.py", "/reward_trainer.py", "/orpo_trainer.py", "/cpo_trainer.py"}) {
      if (program.frame_in(program.call(call).stack, trainer) != nullptr) return 2;
    }
  }
  return 1;
}

void find_smaller(Search& search, bool training) {
  constexpr std::int64_t kUsualParts = 8;
  constexpr std::int64_t kMostParts = 4096;
  const Program& program = search.program;
  const std::vector<Round> rounds = rounds_of(program, training);
  std::int64_t batch = 0;
  for (const Round& round : rounds) {
    if (round.batch < 0) return;
    batch = std::max(batch, round.batch);
  }
  if (batch < (training ? 1 : 2)) return;
  const auto [today, has_several_kinds] = rounds_per_step(search, rounds, batch);
  const BatchSplit split = batch_split(program, rounds, training, today);
  if (training) search.shown.can_spread_batches = !split.links_batches && !split.draws_inputs;
  if (batch < 2 || split.pairs_samples) return;
  const std::int64_t rows = rows_per_sample(program, rounds);
  const auto blocks = std::make_shared<const BatchBlocks>(batch_blocks(program, rounds, rows));
  const auto sums =
      std::make_shared<const Accumulation>(program, training ? rounds : std::vector<Round>());
  const bool is_normed = has_batch_norm(program, rounds);
  const auto workspaces = std::make_shared<const CudnnWorkspaces>(program, *blocks);
  // For a single sample, cuDNN is most likely to pick other engines.
  const std::int64_t smallest_usual = workspaces->largest() >= search.least() ? 2 : 1;

  Fix fix{Cost::kMoreCalls, Stage::kSizes};
  fix.caveat = is_normed ? Caveat{Caveat::Kind::kBatchNorm} : split.caveat;
  if (training && has_several_kinds && !is_normed)
    fix.caveat = Caveat{Caveat::Kind::kSeveralBackwards};
  if (training) search.shown.can_split_batch = !fix.caveat && !split.draws_inputs;
  fix.is_bound = program.is_compiled();
  if (training) fix.gradients = Fix::Gradients::kKept;
  if (!workspaces->empty()) {
    fix.to_lowest = [workspaces](Spans& spans) { workspaces->remove(spans); };
    fix.to_highest = [workspaces](Spans& spans) { workspaces->enlarge(spans); };
  }
  const bool has_gradients =
      program.history.failure != 0 || program.is_sharded() ||
      std::ranges::any_of(program.history.lives, [](const History::Life& life) {
        return life.block.role == Role::kGradient ||
               (life.leaf && life.block.role == Role::kParameter);
      });
  const bool is_trainers =
      program.loop() == Loop::kTrainer && std::ranges::any_of(rounds, [&](const Round& round) {
        return round.batch == batch && program.is_in_function(round.stack, "prediction_step");
      });
  const std::int64_t samples = batch / rows;
  for (std::int64_t parts = 2; parts <= std::min(samples / (is_normed ? 2 : 1), kMostParts);
       ++parts) {
    if (samples % parts != 0) continue;
    const std::int64_t size = batch / parts;
    FixLevel level{SplitBatch{samples, parts, training, today, has_gradients, is_trainers}, {}};
    level.edit = [blocks, sums, size, samples, parts](Spans& spans) {
      for (Span& span : spans) {
        const std::int64_t whole = blocks->batch_of[span.life];
        const std::int64_t fixed = std::min(blocks->fixed_bytes[span.life], span.size);
        const std::int64_t part = whole == samples ? samples / parts : size;  // As in a decoder.
        if (whole > part) span.size = fixed + (span.size - fixed) / whole * part;
        if (whole == 0 && span.size != 0)
          span.size += blocks->next_bytes[span.life] / parts * (parts - 1);
      }
      sums->older(spans);
      spans.insert(spans.end(), sums->sums.begin(), sums->sums.end());
    };
    if (parts <= kUsualParts && size >= smallest_usual) fix.last_usual = fix.levels.size();
    fix.levels.push_back(std::move(level));
  }
  if (!fix.levels.empty()) search.fixes.push_back(std::move(fix));
}

}  // namespace

void find_micro_batches(Search& search) {
  find_smaller(search, true);
  find_smaller(search, false);
}

}  // namespace opmem::report::advice
