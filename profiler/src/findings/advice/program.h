// Queries on a History that several kinds of fix share.
#pragma once

#include "findings/advice/change.h"
#include "findings/advice/user_code.h"
#include "query/attribution.h"
#include "replay/analyses/history.h"

namespace opmem::report::advice {

using replay::analyses::History;
using replay::analyses::Index;
using replay::analyses::kEvent;
using replay::analyses::kNever;
using replay::analyses::Tick;

class Program {
 public:
  /// `state` is that of the pass which wrote the history.
  Program(const State& state, History history);

  const State& state;
  const History history;
  const UserCode code;
  const Framework framework;

  const History::Life& life(Index index) const { return history.lives[index]; }
  const History::Op& op(Index index) const { return history.ops[index]; }
  const History::ModuleCall& call(Index index) const { return history.calls[index]; }
  const History::Op& outer(Index index) const { return op(op(index).outer); }
  const std::string& text(Id id) const { return state.dictionary().texts[id]; }
  const replay::Origin& origin(Index index) const {
    return state.process.origins[life(index).block.origin];
  }

  /// These are in order of time.
  std::span<const History::Use> uses_of(Index life) const { return by_life_.of(life); }
  std::span<const History::Use> inputs_of(Index op) const { return by_op_.of(op); }
  std::span<const History::Use> uses_in(Tick begin, Tick end) const;
  std::span<const Index> born_in(Tick begin, Tick end) const;
  std::span<const Index> recorded_in(Tick begin, Tick end) const;
  const std::vector<Index>& outer_ops() const { return outer_ops_; }
  std::span<const Index> outer_ops_in(Tick begin, Tick end) const;
  /// The outermost calls of modules, but for those in backward.
  const std::vector<Index>& model_calls() const { return model_calls_; }

  const std::string& name_of(Index op) const;
  Id stack_of(Index op) const { return state.tree().keys[history.ops[op].node].place.stack; }
  bool is_backward(Index op) const;
  /// Whether the op is autograd's, as it adds a gradient to a leaf's.
  bool accumulates(Index op) const;
  /// Whether backward ran a node that the call made.
  bool is_trained(const History::ModuleCall& call) const;
  bool builds_graph(const History::ModuleCall& call) const;
  /// The same; or memory ran out before its backward could, and its mode or the code shows
  /// training.
  bool is_in_training(const History::ModuleCall& call) const;

  /// The innermost op that took tensors and was running at its birth.
  Index maker_of(Index life) const;
  /// Empty if it is not known.
  std::vector<std::int64_t> shape_of(Index life) const;
  std::string line_of_life(Index life) const;
  /// The same number for the blocks that one piece of code makes: a stack, or else an origin.
  Id code_of(Index life) const;
  /// "matmul in encoder": a call, and the scope around it.
  std::string call_text(Index op) const;
  /// Autocast keeps its copy of a weight until the forward ends.
  bool is_cast_weight(Index life) const;
  /// Keys and values that a model keeps for its next call.
  bool is_cache(Index life) const;
  /// Where a module's callers let go of a block that `op` takes: they hold their arguments.
  Tick end_of_callers(Index life, Index op) const;
  /// When a forward's block would die if autograd did not keep it.
  Tick death_without_graph(Index life) const;

  /// The innermost frame whose file's path has `part`, or null.
  const replay::Frame* frame_in(Id stack, std::string_view part) const;
  bool is_in_function(Id stack, std::string_view name) const;

  Loop loop() const { return loop_; }
  /// torch.compile's kernels read and make blocks with no op.
  bool is_compiled() const { return is_compiled_; }
  /// By FSDP. Its own ops and blocks are left out of outer_ops() and born_in(), since no fix to the
  /// model changes them.
  bool is_sharded() const { return is_sharded_; }
  bool is_sharding(Index life) const { return sharding_[origin(life).place.stack]; }
  /// The history may end in the middle of a step.
  bool is_cut_short() const { return history.failure != 0 || !state.process.stopped; }

 private:
  struct UseLists {
    std::vector<std::size_t> starts;
    std::vector<History::Use> uses;

    UseLists(const std::vector<History::Use>& all, std::size_t keys, Index History::Use::*key);
    std::span<const History::Use> of(Index key) const {
      return std::span(uses).subspan(starts[key], starts[key + 1] - starts[key]);
    }
  };

  UseLists by_life_;
  UseLists by_op_;
  std::vector<Index> births_;
  std::vector<Index> recorded_;
  std::vector<Index> outer_ops_;
  std::vector<Index> model_calls_;
  Loop loop_ = Loop::kOwn;
  bool is_compiled_ = false;
  bool is_sharded_ = false;
  std::vector<bool> sharding_;  // By stack.
  mutable std::map<Id, bool> caching_stacks_;
};

/// False of another tool's file.
inline bool can_see_uses(const Program& program) { return !program.history.uses.empty(); }

}  // namespace opmem::report::advice
