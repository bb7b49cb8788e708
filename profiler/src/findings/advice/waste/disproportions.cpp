// Out of proportion: one role takes far more than the others call for.

#include "findings/advice/waste/suspects.h"

namespace opmem::report::advice {
namespace {

bool is_in_update(const Program& program, Index op) {
  return program.state.tree().nodes[program.op(op).node].phase == replay::Phase::kOptimizer;
}

// Under FSDP, a backward that scatters nothing leaves each rank with whole gradients.
void find_unsharded_gradients(Suspects& suspects) {
  const Program& program = suspects.program;
  std::vector<Tick> scatters;
  for (Index op = 1; op < program.history.ops.size(); ++op) {
    if (program.name_of(op).find("reduce_scatter") != std::string::npos)
      scatters.push_back(program.op(op).begin);
  }
  Savings savings;
  Lives whole;
  const std::vector<Index>& calls = program.model_calls();
  for (std::size_t place = 0; place < calls.size(); ++place) {
    const Tick begin = program.call(calls[place]).begin;
    const bool is_last = place + 1 == calls.size();
    const Tick end = is_last ? program.history.end : program.call(calls[place + 1]).begin;
    const auto scatter = std::lower_bound(scatters.begin(), scatters.end(), begin);
    if (scatter != scatters.end() && *scatter < end) continue;
    for (const Index life : suspects.all([&](Index each) {
           return program.life(each).born > begin && program.life(each).born < end;
         })) {
      const History::Life& block = program.life(life);
      const bool is_gradient =
          suspects.role(life) == Role::kGradient || (!is_last && program.is_backward(block.op));
      if (!is_gradient || block.died < end) continue;
      savings.deaths.add(program, life, program.outer(block.op).end);
      whole.push_back(life);
    }
  }
  if (whole.size() > 1)
    suspects.offer(suspects.describe(Form::kUnshardedGradients, whole), std::move(savings));
}

// FSDP gathers one unit's weights at a time, and fetches the next one's ahead.
void find_gathered_weights(Suspects& suspects) {
  const auto is_gathered = [&](Index life) {
    return !suspects.is_from(life, "_state_dict_utils.py") &&
           (suspects.is_from(life, "distributed/fsdp/", "unshard") ||
            suspects.is_from(life, "distributed/fsdp/", "wait_for_unshard"));
  };
  const Lives held = suspects.at_peak(is_gathered);

  std::set<Id> units;
  std::set<Id> held_units;
  const Lives all = suspects.all(is_gathered);
  for (const Index life : all) units.insert(suspects.program.origin(life).place.module);
  for (const Index life : held) held_units.insert(suspects.program.origin(life).place.module);
  constexpr std::size_t kUsualUnits = 4;
  const Program& program = suspects.program;
  std::set<Id> modules;
  for (const History::ModuleCall& call : program.history.calls) modules.insert(call.path);
  const bool has_layer = std::any_of(units.begin(), units.end(), [&](Id unit) {
    const std::string& path = program.text(unit);  // Such as "model.layers.0".
    return !path.empty() && std::isdigit(static_cast<unsigned char>(path.back())) != 0 &&
           path.find('.') != std::string::npos;
  });
  if (units.size() <= 2 && !has_layer && !all.empty() && modules.size() > 2 * kUsualUnits) {
    // The peak may come later, as the unit's whole gradients wait to be scattered.
    Waste waste = suspects.describe(Form::kGatheredModel, all);
    waste.bytes = 0;
    for (const Index life : all) waste.bytes = std::max(waste.bytes, suspects.size(life));
    if (waste.bytes < suspects.share_of_peak(6)) return;
    const Tick first_call =
        program.model_calls().empty() ? 0 : program.call(program.model_calls().front()).begin;
    Savings savings(all);
    savings.shrink(suspects.all([&](Index life) {
      // Roles do not tell the unit's whole weights and gradients from their shards.
      return !program.life(life).inherited && program.life(life).born > first_call &&
             suspects.role(life) != Role::kOptimizerState;
    }));
    suspects.offer(std::move(waste), std::move(savings));
  } else if (held_units.size() > kUsualUnits && suspects.bytes(held) >= suspects.share_of_peak(4)) {
    suspects.offer(suspects.describe(Form::kGatheredLayers, held), Savings(all));
  }
}

void find_gathered_state_dict(Suspects& suspects) {
  const auto is_gathered = [&](Index life) {
    return suspects.is_from(life, "distributed/_state_dict_utils.py") ||
           suspects.is_from(life, "distributed/fsdp/_state_dict_utils.py") ||
           suspects.is_from(life, "distributed/tensor/_api.py", "full_tensor");
  };
  const Lives held = suspects.at_peak(is_gathered);
  if (!suspects.device.is_cpu() && held.size() > 3)
    suspects.offer(suspects.describe(Form::kGatheredStateDict, held),
                   Savings(suspects.all(is_gathered)));
}

// Weights that require a gradient, but that no optimizer has.
void find_unused_gradients(Suspects& suspects) {
  const Program& program = suspects.program;
  const bool has_steps = !program.history.steps.empty() && !program.state.process.steps_are_calls();
  if (!has_steps && program.is_cut_short()) return;
  const auto key_of = [&](Index life) {
    return std::tuple(suspects.module(life), program.line_of_life(life), suspects.size(life));
  };
  std::set<decltype(key_of(0))> updated;
  Lives unused;
  for (const Index life :
       suspects.all([&](Index each) { return suspects.role(each) == Role::kGradient; })) {
    const auto uses = program.uses_of(life);
    if (has_steps && program.life(life).born > program.history.steps.back()) continue;
    // One that is gone before the update was taken by a hook, as for sharding or offloading.
    const std::vector<Tick>& steps = program.history.steps;
    const auto step = std::lower_bound(steps.begin(), steps.end(), program.life(life).born);
    const bool is_taken = program.is_backward(program.life(life).freed_in) ||
                          (has_steps && program.life(life).died < *step &&
                           !is_in_update(program, program.life(life).freed_in));
    if (is_taken || suspects.module(life).empty() || !suspects.has_known_uses(life) ||
        std::any_of(uses.begin(), uses.end(), [&](auto& use) {
          return !program.is_backward(use.op) &&
                 (is_in_update(program, use.op) ||
                  !suspects.has_frame(program.stack_of(use.op), "nn/utils/clip_grad.py"));
        })) {
      updated.insert(key_of(life));
    } else if (!uses.empty() && !program.life(life).inherited) {
      unused.push_back(life);
    }
  }
  // A program may put a gradient of its own in place of backward's.
  std::set<std::string> trained;
  for (const History::Use& use : program.history.uses) {
    if (suspects.role(use.life) == Role::kParameter && is_in_update(program, use.op))
      trained.insert(suspects.module(use.life));
  }
  std::erase_if(unused, [&](Index life) {
    return updated.contains(key_of(life)) || trained.contains(suspects.module(life));
  });
  const bool has_update =
      std::any_of(program.history.uses.begin(), program.history.uses.end(), [&](auto& use) {
        if (has_steps)
          return is_in_update(program, use.op) && suspects.role(use.life) == Role::kGradient;
        // With no optimizer, as in an attack or a saliency map, the program reads an input's.
        return program.is_backward(program.life(use.life).op) && use.op != 0 &&
               !program.is_backward(use.op) &&
               !suspects.has_frame(program.stack_of(use.op), "nn/utils/clip_grad.py");
      });
  if (unused.empty() || !has_update) return;
  Waste waste = suspects.describe(Form::kUnusedGradients, unused);
  if (waste.bytes == 0) waste.bytes = waste.size;  // The peak may come before backward makes them.
  std::set<std::string> modules;
  for (const Index life : unused) {
    waste.name =
        modules.empty() ? suspects.module(life) : common_path(waste.name, suspects.module(life));
    modules.insert(suspects.module(life));
  }
  if (waste.name.empty()) waste.name = model_of(waste.module);
  Savings savings(suspects.alike(unused));
  std::erase_if(savings.kept,
                [&](const auto& each) { return !modules.contains(suspects.module(each.first)); });
  // Frozen layers save less for backward, or nothing.
  savings.shrink(suspects.all([&](Index life) {
    return !suspects.is_model_state(life) && suspects.role(life) != Role::kInput &&
           suspects.module(life).starts_with(waste.name);
  }));
  if (suspects.bytes(unused) < suspects.share_of_peak(50)) return;
  const auto uses = program.uses_of(unused.front());
  Terms terms;
  if (!program.is_backward(uses.back().op)) terms.caveat = Caveat::Kind::kClippingCountsThem;
  suspects.offer(std::move(waste), std::move(savings), terms);
}

void find_dense_embedding_gradients(Suspects& suspects) {
  constexpr std::int64_t kRowsForEachLookup = 20;
  const Program& program = suspects.program;
  const auto is_table = [&](Index life) {
    const std::string_view op = suspects.op_name(life);
    const std::vector<std::int64_t> shape = program.shape_of(life);
    if (shape.size() != 2 ||
        (!op.ends_with("EmbeddingBackward0") && !op.ends_with("EmbeddingBagBackward0")))
      return false;
    const History::Op& node = program.op(suspects.maker(life));
    const auto uses = program.uses_in(node.begin, program.life(life).born);
    return !uses.empty() && !suspects.is_from(life, "transformers/models/") &&
           suspects.size(uses.front().life) * kRowsForEachLookup <= suspects.size(life);
  };
  const Lives held = suspects.at_peak(is_table);
  if (suspects.bytes(held) < std::max(suspects.share_of_peak(8), 16 * kLeastWaste)) return;
  Savings savings(suspects.all(is_table));
  savings.shrink(suspects.all([&](Index life) {
    return suspects.role(life) == Role::kTemporary && suspects.size(life) == suspects.size(held[0]);
  }));
  suspects.offer(suspects.describe(Form::kDenseEmbeddingGradient, held), std::move(savings),
                 {.caveat = Caveat::Kind::kOtherUpdate});
}

// These are as the program meant them, so they matter only where they are large.
void find_large_role(Suspects& suspects, Form form, const std::function<bool(Index)>& has_role,
                     double kept, Caveat::Kind caveat) {
  const Lives held = suspects.at_peak(has_role);
  if (suspects.device.is_cpu() ||
      suspects.bytes(held) < std::max(suspects.share_of_peak(3), kLargeTradeOff) ||
      suspects.is_explained(held.front()))
    return;
  Waste waste = suspects.describe(form, held);
  waste.share = static_cast<double>(waste.bytes) / static_cast<double>(suspects.search.peak.bytes);
  suspects.offer(std::move(waste), Savings(suspects.all(has_role), kept),
                 {.is_trade_off = true, .caveat = caveat});
}

}  // namespace

void find_disproportions(Suspects& suspects) {
  if (suspects.program.is_sharded()) {
    find_unsharded_gradients(suspects);
    find_gathered_state_dict(suspects);
    find_gathered_weights(suspects);
  } else if (!suspects.program.is_compiled()) {
    find_unused_gradients(suspects);
  }
  find_dense_embedding_gradients(suspects);
  find_large_role(
      suspects, Form::kOptimizerState,
      [&](Index life) {
        return suspects.role(life) == Role::kOptimizerState && suspects.dtype(life) != "u8";
      },
      0, Caveat::Kind::kOtherUpdate);
  find_large_role(
      suspects, Form::kKvCache,
      [&](Index life) { return suspects.is_from(life, "transformers/cache_utils.py"); }, 0,
      Caveat::Kind::kOtherPrecision);
}

}  // namespace opmem::report::advice
