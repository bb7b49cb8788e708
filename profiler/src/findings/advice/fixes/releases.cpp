#include "findings/advice/fixes/releases.h"

#include <set>

namespace opmem::report::advice {
namespace {

// Autograd's nodes for these keep neither their inputs nor their result.
bool saves_nothing(std::string_view op) {
  static const std::set<std::string_view> kOps = {
      "aten::view",      "aten::reshape", "aten::_unsafe_view", "aten::flatten", "aten::transpose",
      "aten::t",         "aten::permute", "aten::select",       "aten::slice",   "aten::squeeze",
      "aten::unsqueeze", "aten::add",     "aten::sum",          "aten::mean",    "aten::clone"};
  return kOps.contains(op);
}

// And these keep their inputs only.
bool saves_no_result(std::string_view op) {
  return op == "aten::linear" || op.ends_with("mm") || op == "aten::matmul" ||
         op.starts_with("aten::conv") || saves_nothing(op);
}

class Droppable {
 public:
  explicit Droppable(const Search& search)
      : program_(search.program), statements_(search.statements) {
    for (const Index op : program_.recorded_in(0, kNever)) {
      if (program_.op(op).backward == 0) awaiting_.insert(program_.op(op).outer);
    }
    for (const Index life : program_.born_in(0, kNever)) {
      const History::Life& block = program_.life(life);
      if (program_.is_backward(block.freed_in) && !program_.is_backward(block.op))
        freeing_rounds_.insert(statements_.round_at(block.died));
      const auto uses = program_.uses_of(life);
      if (block.died != kNever && outlives_statement(life))
        most_uses_[site_of(life)] = std::max(most_uses_[site_of(life)], uses.size());
      if (!uses.empty() && is_in_later_round(block.born, uses.back().tick))
        carried_.insert(site_of(life));
    }
  }

  Release release_of(Index life) const {
    Release release = release_by_trace(life);
    if (release.tick == kNever || outlives_unfinished_run(life)) return {};
    const std::optional<bool> is_read = code_may_read(life, release);
    release.is_code_known = is_read.has_value();
    return is_read.value_or(false) ? release_before_replaced(life, release.tick) : release;
  }

 private:
  using Site = std::tuple<Id, Id, std::string_view>;

  // What follows an optimizer's step, such as a metric, is of the same round until a model is
  // called.
  bool is_in_later_round(Tick born, Tick use) const {
    if (statements_.round_at(use) == statements_.round_at(born)) return false;
    const std::vector<Index>& calls = program_.model_calls();
    const auto next = std::ranges::partition_point(
        calls, [&](Index each) { return program_.call(each).begin < born; });
    return next == calls.begin() || (next != calls.end() && program_.call(*next).begin < use);
  }

  // A block from the setup may be needed only by the part of the program that never ran.
  bool outlives_unfinished_run(Index life) const {
    const bool is_unfinished =
        program_.is_cut_short() || !program_.state.process.note(adapter::kCutShortNote).empty();
    const std::vector<Tick>& steps = program_.history.steps;
    if (!is_unfinished || steps.empty()) return false;
    const std::vector<Index>& calls = program_.model_calls();
    const History::Life& block = program_.life(life);
    return block.born < (calls.empty() ? steps.front() : program_.call(calls.front()).begin) &&
           block.died > steps.back();
  }

  // Whether any function that the block outlives may read it later. Empty if their code is not
  // known. If that code shows no variable for the block, anything may read it.
  std::optional<bool> code_may_read(Index life, const Release& release) const {
    const History::Life& block = program_.life(life);
    const Id origin = program_.origin(life).place.stack;
    Index last = block.op;
    for (const History::Use& use : program_.uses_of(life)) {
      if (!program_.is_backward(use.op)) last = use.op;
    }
    const auto [shared, used] = statements_.shared(origin, stack_of_use(life, last));
    if (shared == 0) return {};
    bool is_inner = true;  // Its variables are gone by the last use, but for attributes.
    bool has_variable = false;
    for (Id made = statements_.shared(origin, origin).first; made != 0;) {
      if (!program_.code.is_known(made)) return {};
      is_inner &= made != shared;
      bool stays_here = false;
      for (const UserCode::Statement* const variable : program_.code.variables_at(made)) {
        const bool has_dot = program_.text(variable->variable).starts_with('.');
        if (is_inner && !has_dot) continue;
        if (program_.code.may_read(*variable, made == shared ? used : made, release.after_loop))
          return true;
        has_variable = true;
        stays_here |= has_dot || !variable->feeds_return;
      }
      made = statements_.caller_of(made);
      if (!is_inner &&
          (stays_here || block.died < next_op_after(statements_.end_of(made, block.born))))
        break;
    }
    return !has_variable;
  }

  // A loop's variable holds the last turn's result while its statement computes the next one.
  // Whatever a branch reads in between, the old value can go just before that.
  Release release_before_replaced(Index life, Tick last_use) const {
    const Id origin = program_.origin(life).place.stack;
    const Tick died = program_.life(life).died;
    for (Id made = statements_.shared(origin, origin).first; made != 0;
         made = statements_.caller_of(made)) {
      const auto [begin, end] = statements_.run_after(made, last_use);
      if (begin == kNever || died < end || died >= next_op_after(end)) continue;
      const auto variables = program_.code.variables_at(made);
      if (!variables.empty() && std::ranges::all_of(variables, &UserCode::Statement::replaces))
        return {.tick = begin,
                .statement = made,
                .is_code_known = true,
                .replaced_in = {end, next_op_after(end)},
                .is_replaced = true};
    }
    return {};
  }

  // A model needs its result until it returns, so only its caller can let go of that.
  Id stack_of_use(Index life, Index op) const {
    const History::Life& block = program_.life(life);
    const History::ModuleCall& model =
        program_.call(program_.call(program_.op(block.op).module).root);
    const bool is_inside = block.returned && model.stack != 0 && program_.op(op).begin < model.end;
    Id stack = is_inside ? model.stack : program_.stack_of(program_.op(op).outer);
    if (block.attribute != 0) return stack;
    // Likewise, no `del` can follow a `return`.
    for (;;) {
      const Id statement = statements_.shared(program_.origin(life).place.stack, stack).second;
      if (!program_.code.is_return(statement) || statements_.caller_of(statement) == 0)
        return stack;
      stack = statements_.caller_of(statement);
    }
  }

  // A function's variables die as it returns, which is after its last op.
  Tick next_op_after(Tick tick) const {
    const std::span<const Index> later = program_.outer_ops_in(tick, kNever);
    return later.empty() ? kNever : program_.op(later.front()).begin;
  }

  Release release_by_trace(Index life) const {
    if (!is_users_to_drop(life) || is_saved(life)) return {};
    if (has_fewer_uses(life) || (may_be_read_later(life) && !is_result_no_longer_needed(life)))
      return {};
    const History::Life& block = program_.life(life);
    const auto uses = program_.uses_of(life);
    const Index last = uses.empty() ? block.op : uses.back().op;
    if (program_.op(last).outer == 0) return {};  // Something read it with no op.
    const bool has_stack = program_.origin(life).place.stack != 0;
    if (!has_stack && !can_drop_with_no_stack(life)) return {};
    if (program_.is_backward(last)) {
      // A backward that frees nothing has been told to retain its graph.
      const bool frees = freeing_rounds_.contains(statements_.round_at(uses.back().tick));
      return {
          frees && !(has_stack && is_freed_by_library(life)) ? program_.outer(last).end : kNever,
          0};
    }
    if (!has_stack) return release_after_call(life, last);
    const Id stack = stack_of_use(life, last);
    const Id statement = statements_.shared(program_.origin(life).place.stack, stack).second;
    Tick tick = std::max(statements_.end_of(statement, program_.outer(last).begin),
                         program_.end_of_callers(life, last));
    if (block.returned)
      tick = std::max(tick, program_.call(program_.call(program_.op(block.op).module).root).end);
    const Tick loop = statements_.end_of_loop(statement, block.born, program_.outer(last).begin);
    return {std::max(tick, loop), statement, loop != 0};
  }

  // What a libtorch model makes and does not return may be a variable of one of its own modules.
  bool can_drop_with_no_stack(Index life) const {
    const Framework& framework = program_.framework;
    if (!framework.is_torch) return framework.names_operands;
    const History::Life& block = program_.life(life);
    return !framework.has_python && program_.state.process.options.with_modules &&
           (program_.op(block.op).module == 0 || block.returned);
  }

  // A caller holds its arguments, so this waits for each scope that began after the block did.
  Release release_after_call(Index life, Index last) const {
    Index call = program_.op(last).outer;
    for (Index above = program_.op(call).parent;
         above != 0 && program_.op(above).begin > program_.life(life).born;
         above = program_.op(above).parent)
      call = above;
    return {.tick = std::max(program_.op(call).end, program_.end_of_callers(life, last)),
            .call = call};
  }

  /// The step never finished, and no earlier block of the site shows that its uses are over.
  bool may_be_read_later(Index life) const {
    return program_.history.failure != 0 && program_.life(life).died == kNever &&
           !most_uses_.contains(site_of(life));
  }

  bool outlives_statement(Index life) const {
    const Id stack = program_.origin(life).place.stack;
    const History::Life& block = program_.life(life);
    return block.died > statements_.end_of(statements_.shared(stack, stack).first, block.born);
  }

  // Other blocks from the same code are read more often, so this one may be too, on another branch.
  bool has_fewer_uses(Index life) const {
    const auto others = most_uses_.find(site_of(life));
    return others != most_uses_.end() && program_.uses_of(life).size() < others->second;
  }

  // A model's result, once backward has begun.
  bool is_result_no_longer_needed(Index life) const {
    return program_.life(life).returned &&
           program_.is_backward(program_.life(program_.history.failure).op);
  }

  Site site_of(Index life) const {
    return {program_.code_of(life), program_.origin(life).place.module,
            program_.name_of(program_.op(program_.life(life).op).outer)};
  }

  // False for what a model, an optimizer or a library keeps for its next call, and for memory that
  // can be read without an op.
  bool is_users_to_drop(Index life) const {
    const History::Life& block = program_.life(life);
    const Role role = block.block.role;
    if (role != Role::kOther && role != Role::kActivation && role != Role::kInput) return false;
    if (block.block.tensor == 0 || block.block.has(replay::Block::kExposed) ||
        !program_.origin(life).traits().is_tensor || program_.op(block.freed_in).outer != 0)
      return false;
    const replay::Node& node = program_.state.tree().nodes[program_.origin(life).node];
    if (phase_of(node, block.pass) == replay::Phase::kBackward ||
        phase_of(node, block.pass) == replay::Phase::kOptimizer)
      return false;
    const std::uint64_t setup_end = program_.state.process.setup_end;
    if (block.block.ticket < setup_end && block.block.last_use >= setup_end) return false;
    if (program_.is_compiled() && block.block.ticket >= setup_end) return false;
    const bool is_workspace = program_.shape_of(life) == std::vector{block.block.requested} &&
                              program_.maker_of(life) != 0;
    return !is_workspace && !carried_.contains(site_of(life)) && !program_.is_cache(life) &&
           !program_.is_cast_weight(life);
  }

  // The statement that made it also freed it, as a call of a trainer does.
  bool is_freed_by_library(Index life) const {
    const History::Life& block = program_.life(life);
    const Id stack = program_.origin(life).place.stack;
    return statements_.end_of(statements_.shared(stack, stack).first, block.born) >=
           program_.uses_of(life).back().tick;
  }

  // A graph holds its leaves, and until a node has run, what that saved.
  bool is_saved(Index life) const {
    const History::Life& block = program_.life(life);
    const Index maker = program_.op(block.op).outer;
    if (block.leaf || (awaiting_.contains(maker) && !saves_no_result(program_.name_of(maker))))
      return true;
    const auto uses = program_.uses_of(life);
    return std::any_of(uses.begin(), uses.end(), [&](const History::Use& use) {
      const Index user = program_.op(use.op).outer;
      return user != maker && awaiting_.contains(user) && !saves_nothing(program_.name_of(user));
    });
  }

  const Program& program_;
  const Statements& statements_;
  std::set<Index> awaiting_;  // Outer ops with a node that never ran.
  std::set<std::size_t> freeing_rounds_;
  std::set<Site> carried_;                 // Sites whose blocks a later round uses.
  std::map<Site, std::size_t> most_uses_;  // Of the blocks that a variable had, and that have died.
};

}  // namespace

std::function<Release(Index)> find_releases(const Search& search) {
  return [droppable = Droppable(search)](Index life) { return droppable.release_of(life); };
}

}  // namespace opmem::report::advice
