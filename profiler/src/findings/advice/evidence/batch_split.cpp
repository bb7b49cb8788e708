#include "findings/advice/evidence/batch_split.h"

#include "findings/advice/evidence/batch_flow.h"
#include "findings/advice/evidence/rerun.h"

namespace opmem::report::advice {
namespace {

class SplitCheck {
 public:
  SplitCheck(const Program& program, bool training, std::int64_t rounds_per_step)
      : program_(program), training_(training), flow_(program, rounds_per_step) {}

  BatchSplit found;

  void fail(std::optional<Caveat> why) {
    if (!found.caveat) found.caveat = std::move(why);
  }

  void fail_by_state(std::optional<Caveat> why) {
    found.links_batches |= why.has_value();
    fail(std::move(why));
  }

  /// `ops` go from the making of the batch to the last use of the model's results.
  void check(const Round& round, std::span<const Index> ops) {
    flow_.begin_round(round.batch);
    std::set<Index> differentiated;
    for (const Index op : program_.recorded_in(round.prepared, training_ ? round.end : 0)) {
      if (program_.op(op).backward != 0) differentiated.insert(program_.op(op).outer);
    }
    const Tick last =
        differentiated.empty() ? round.end : program_.op(*differentiated.rbegin()).end;
    Tick followed = round.begin;
    for (const Index op : ops) {
      if (program_.is_backward(op)) continue;
      const Tick begin = program_.op(op).begin;
      const OpCall call(program_, op);
      if (begin > followed) note_reads_by_no_op(std::exchange(followed, begin), begin);
      flow_.follow(call, begin > round.begin);
      if (begin > round.begin && begin < last) check_effects(call, round);
      if (begin < round.begin && round.prepared != 0) note_drawn_inputs(call, round);
      if (differentiated.contains(op)) check_differentiated(call);
      if (!training_ && begin > round.begin) check_inferred(call, begin > round.end);
    }
    if (training_) check_losses();
  }

 private:
  void fail_at(Index op, Obstacle obstacle) {
    found.links_batches |=
        obstacle == Obstacle::kDrawsRandomNumbers || obstacle == Obstacle::kStateFromEarlierBatch;
    if (!found.caveat) fail(caveat_at(program_, op, obstacle));
  }

  void fail_if_entangled(const Dependence& values) {
    if (values.kind != Dependence::Kind::kEntangled) return;
    found.pairs_samples |= values.obstacle == Obstacle::kPairsSamples;
    fail_at(values.op, values.obstacle);
  }

  // Such as `tolist`.
  void note_reads_by_no_op(Tick begin, Tick end) {
    for (const History::Use& use : program_.uses_in(begin, end)) {
      const Index maker = program_.op(program_.life(use.life).op).outer;
      if (program_.op(use.op).outer != 0 || maker == 0) continue;
      for (const Operand& made : OpCall(program_, maker).results) {
        if (flow_.of(made).kind != Dependence::Kind::kNone) flow_.note_host_read(maker);
      }
    }
  }

  // A DataLoader's draws make the samples, which stay as they are.
  void note_drawn_inputs(const OpCall& call, const Round& round) {
    if (!call.draws_random_numbers() || call.results.empty()) return;
    const Operand& drawn = call.results.front();
    found.draws_inputs |= drawn.rank() > 0 && drawn.sizes[0] == round.batch &&
                          !program_.frame_in(program_.stack_of(call.op), "/data/dataloader.py");
  }

  // Each part of the batch would have them again.
  void check_effects(const OpCall& call, const Round& round) {
    if (call.draws_random_numbers()) fail_at(call.op, Obstacle::kDrawsRandomNumbers);
    const std::int64_t batch = program_.call(program_.call(program_.op(call.op).module).root).batch;
    if (training_ && batch > 0 && batch % round.batch != 0)
      fail_at(call.op, Obstacle::kOtherBatchSize);
  }

  void check_differentiated(const OpCall& call) {
    if (call.name.empty() || call.has_opaque) fail_at(call.op, Obstacle::kUnknownOp);
    if (call.is_view()) return;
    for (const Operand& input : call.inputs) losses_.erase(makers_[input.storage()]);
    for (const Operand& result : call.results) {
      const Dependence& values = flow_.of(result);
      fail_if_entangled(values);
      if (values.is_from_earlier_batch) fail_at(call.op, Obstacle::kStateFromEarlierBatch);
      makers_[result.storage()] = call.op;
      losses_.try_emplace(call.op, values);
    }
  }

  // Backward begins at the results that no other op of the graph takes.
  void check_losses() {
    bool has_mean = false;
    for (const auto& [op, values] : std::exchange(losses_, {})) {
      has_mean |= values.kind == Dependence::Kind::kMean;
      if (values.kind == Dependence::Kind::kSum) fail_at(values.op, Obstacle::kLossIsSum);
      if (values.kind == Dependence::Kind::kPerSample) fail_at(op, Obstacle::kLossIsPerSample);
    }
    if (!has_mean) fail(Caveat{Obstacle::kNoMeanLoss});
  }

  // Afterwards, a program may join its outputs, pick among them, and total them.
  void check_inferred(const OpCall& call, bool is_after_model) {
    if (!is_after_model && (call.name.empty() || call.has_opaque))
      fail_at(call.op, Obstacle::kUnknownOp);
    if (call.is_view() ||
        (is_after_model && is_listed("cat concat stack clone to copy", call.name)))
      return;
    for (const Operand& result : call.results) {
      const Dependence& values = flow_.of(result);
      if (!values.is_from_model) continue;
      if (is_after_model ? values.op == call.op && values.obstacle != Obstacle::kReadByHost
                         : result.argument->item_size > 1)
        fail_if_entangled(values);
      if (!is_after_model && values.kind == Dependence::Kind::kSum &&
          program_.life(result.argument->life).returned)
        fail_at(values.op, Obstacle::kOutputIsSum);
    }
  }

  const Program& program_;
  const bool training_;
  BatchFlow flow_;
  std::map<Index, Index> makers_;       // By storage, the op of the graph that last wrote it.
  std::map<Index, Dependence> losses_;  // By op.
};

bool follows_evaluation(const Program& program, const std::vector<Round>& rounds,
                        std::size_t place) {
  const std::vector<Index>& calls = program.model_calls();
  const auto next = std::partition_point(calls.begin(), calls.end(), [&](Index call) {
    return program.call(call).begin < rounds[place].prepared;
  });
  return place > 0 && next != calls.begin() && program.call(next[-1]).begin > rounds[place - 1].end;
}

// The stacks of the ops that make a training's batches. Empty if each follows an evaluation.
std::optional<std::set<Id>> usual_preparations(const Program& program,
                                               const std::vector<Round>& rounds) {
  std::optional<std::set<Id>> stacks;
  for (std::size_t place = 1; place < rounds.size(); ++place) {
    if (follows_evaluation(program, rounds, place)) continue;
    if (!stacks) stacks.emplace();
    for (const Index op : program.outer_ops_in(rounds[place].prepared, rounds[place].begin))
      stacks->insert(program.stack_of(op));
  }
  return stacks;
}

// Leaves out those before the round that have other stacks, unless the round uses their results.
std::vector<Index> ops_for(const Program& program, const Round& round, std::span<const Index> ops,
                           const std::set<Id>& usual) {
  std::vector<Index> kept;
  std::set<Index> read;
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    const OpCall call(program, *op);
    if (program.op(*op).begin < round.begin && !usual.contains(program.stack_of(*op)) &&
        std::ranges::none_of(call.results,
                             [&](const Operand& each) { return read.contains(each.storage()); }))
      continue;
    kept.push_back(*op);
    for (const Operand& input : call.inputs) read.insert(input.storage());
  }
  std::reverse(kept.begin(), kept.end());
  return kept;
}

}  // namespace

BatchSplit batch_split(const Program& program, const std::vector<Round>& rounds, bool training,
                       std::int64_t rounds_per_step) {
  if (program.history.arguments.empty())
    return {.caveat = Caveat{Obstacle::kNoArguments}, .links_batches = true};
  SplitCheck check(program, training, rounds_per_step);
  // What runs only before the first batch, such as scaling the whole data set, is no part of it.
  std::set<Id> repeated;
  for (const Index op : program.outer_ops_in(rounds.front().end, kNever))
    repeated.insert(program.stack_of(op));
  // Nor is the end of an evaluation, which totals its scores.
  const auto usual = training ? usual_preparations(program, rounds) : std::nullopt;

  // Single samples cannot be split, but they show whether batches are linked.
  const bool has_larger =
      std::any_of(rounds.begin(), rounds.end(), [](const Round& round) { return round.batch > 1; });
  Reruns reruns(program);
  for (std::size_t place = 0; place < rounds.size(); ++place) {
    const Round& round = rounds[place];
    if (round.batch == 0) check.fail_by_state(Caveat{Obstacle::kNoBatch});
    // An unfinished step does what the finished ones did.
    if (round.batch < (has_larger ? 2 : 1) || (round.end == kNever && place > 0)) continue;
    const auto next =
        std::partition_point(program.model_calls().begin(), program.model_calls().end(),
                             [&](Index call) { return program.call(call).begin < round.end; });
    const Tick end = training                              ? round.end
                     : next == program.model_calls().end() ? kNever
                                                           : program.call(*next).begin;
    std::vector<Index> ops;
    for (const Index op : program.outer_ops_in(round.prepared, end)) {
      const bool is_setup = place == 0 && rounds.size() > 1 && program.op(op).begin < round.begin &&
                            !repeated.contains(program.stack_of(op));
      if (!is_setup) ops.push_back(op);
    }
    if (usual && follows_evaluation(program, rounds, place))
      ops = ops_for(program, round, ops, *usual);
    check.check(round, ops);
    for (auto call = next;
         call != program.model_calls().begin() && program.call(*--call).begin >= round.begin;)
      check.fail_by_state(reruns.why_state_differs(program.call(*call), training));
  }
  return check.found;
}

}  // namespace opmem::report::advice
