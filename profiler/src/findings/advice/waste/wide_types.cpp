// A wider copy: numbers that are held in more bytes than they came in, or than they need.

#include "findings/advice/evidence/dimensions.h"
#include "findings/advice/waste/arrays.h"

namespace opmem::report::advice {
namespace {

// The bytes of an element of what a cast takes and gives. Zeros for any other op.
std::pair<int, int> widths_of_cast(const Program& program, Index op) {
  const OpCall call(program, op);
  if (call.name == "copy" && call.inputs.size() == 2)
    return {call.inputs[1].argument->item_size, call.inputs[0].argument->item_size};
  if (!is_listed("to type_as", call.name) || call.inputs.empty() || call.results.empty()) return {};
  return {call.inputs[0].argument->item_size, call.results[0].argument->item_size};
}

bool widens(const Program& program, Index op) {
  const auto [from, to] = widths_of_cast(program, op);
  return from < to;
}

// The op that filled the weight from 16-bit numbers, or 0.
Index widening_of(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  if (widens(program, suspects.maker(life))) return suspects.maker(life);
  for (const History::Use& use : program.uses_of(life)) {
    if (program.op(use.op).module != 0) break;
    if (program.name_of(use.op) == "aten::copy_" && widens(program, use.op)) return use.op;
  }
  return 0;
}

// Autograd has seen a trained weight as a leaf, and an average of weights is written in each step.
bool is_frozen(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  if (suspects.role(life) != Role::kParameter || program.model_calls().empty()) return false;
  // Libraries read a weight's address to find tied ones. No kernel updates a cast that is no leaf.
  if (!suspects.has_known_uses(life) &&
      (program.life(life).leaf || widening_of(suspects, life) == 0))
    return false;
  const Tick start = program.call(program.model_calls().front()).begin;
  bool is_used = false;
  for (const History::Use& use : program.uses_of(life)) {
    if (use.tick < start) continue;
    const Index op = program.op(use.op).outer;
    const History::ModuleCall& call = program.call(program.op(op).module);
    if (program.name_of(op).ends_with('_') ||
        program.state.tree().nodes[program.op(use.op).node].phase == replay::Phase::kOptimizer ||
        (program.life(life).leaf &&
         !program.recorded_in(program.op(op).begin, program.op(op).end).empty() &&
         program.is_in_training(program.call(call.root))))
      return false;
    is_used |= program.op(op).module != 0;
  }
  return is_used;
}

void find_wide_weights(Suspects& suspects) {
  const Program& program = suspects.program;
  if (program.is_compiled() || program.is_sharded()) return;
  const Lives frozen = suspects.at_peak(
      [&](Index life) { return suspects.dtype(life) == "f32" && is_frozen(suspects, life); });
  if (suspects.bytes(frozen) < std::max(suspects.share_of_peak(10), kLeastWaste)) return;
  const std::set<Index> weights(frozen.begin(), frozen.end());
  const Lives casts = suspects.all([&](Index life) {
    return program.is_cast_weight(life) && program.op(program.life(life).op).module != 0 &&
           weights.contains(program.inputs_of(program.maker_of(life)).front().life);
  });
  Lives widened = frozen;
  std::erase_if(widened, [&](Index life) { return widening_of(suspects, life) == 0; });

  Savings savings(casts);
  savings.shrink(frozen, 0.5);
  if (casts.empty()) {  // The activations then follow the weights' type, as do untied copies.
    const std::string built_at = program.line_of_life(frozen.front());
    savings.shrink(suspects.all([&](Index life) {
      return suspects.dtype(life) == "f32" && !suspects.is_model_state(life) &&
             (suspects.role(life) != Role::kOther || program.is_cache(life) ||
              program.line_of_life(life) == built_at);
    }),
                   0.5);
  }
  Terms terms{.caveat = Caveat::Kind::kOtherPrecision};
  if (2 * suspects.bytes(widened) >= suspects.bytes(frozen)) {
    Waste waste = suspects.describe(Form::kWidenedWeights, widened);
    const Index op = widening_of(suspects, widened.front());
    const Place place = place_of(program.state, 0, program.stack_of(op));
    waste.line = suspects.line_of_op(op);
    waste.library_line = place.line.empty() ? "" : place.library_line;
    waste.name = place.library_function;
    // With no cast, the 16-bit weights stay, and nothing is beside them.
    for (const Index life : widened) {
      const auto inputs = program.inputs_of(suspects.maker(life));
      if (widening_of(suspects, life) == suspects.maker(life) && !inputs.empty())
        savings.deaths.add(program, inputs.front().life, program.life(life).born - 1);
    }
    suspects.offer(std::move(waste), std::move(savings), terms);
  } else if (!casts.empty()) {
    suspects.offer(suspects.describe(Form::kAutocastWeights, frozen), std::move(savings), terms);
  } else if (suspects.bytes(frozen) >= 2 * kLargeTradeOff &&
             suspects.bytes(frozen) >= suspects.share_of_peak(4)) {
    terms.is_trade_off =
        suspects.device.is_cpu() || suspects.bytes(frozen) < suspects.share_of_peak(2);
    suspects.offer(suspects.describe(Form::kFloat32Weights, frozen), std::move(savings), terms);
  }
}

// Weights that Module.to() replaces with narrower ones, or with ones on another device.
void find_replaced_weights(Suspects& suspects) {
  const Program& program = suspects.program;
  Lives narrowed;
  Lives moved;
  for (const Index life :
       suspects.at_peak([&](Index each) { return !program.uses_of(each).empty(); })) {
    const Index op = program.op(program.uses_of(life).back().op).outer;
    if (program.name_of(op) != "aten::to" ||
        !suspects.has_frame(program.stack_of(op), "nn/modules/module.py", "_apply"))
      continue;
    const auto [from, to] = widths_of_cast(program, op);
    const OpCall call(program, op);
    if (to < from) narrowed.push_back(life);
    if (to == from && suspects.device.is_cpu() && !call.results.empty() &&
        call.results[0].argument->life == 0)
      moved.push_back(life);
  }
  if (!narrowed.empty()) {
    suspects.offer(suspects.describe(Form::kNarrowedLate, narrowed), Savings(narrowed, 0.5),
                   {.caveat = Caveat::Kind::kOtherInitialization});
  }
  if (!moved.empty()) {
    suspects.offer(suspects.describe(Form::kStagedOnHost, moved), Savings(moved),
                   {.is_trade_off = true, .caveat = Caveat::Kind::kOtherInitialization});
  }
}

// The cast that a tensor comes from, also through arithmetic as in `x.float() / 255`.
Index widening_behind(const Suspects& suspects, Index life) {
  constexpr int kMostOps = 4;
  for (int ops = 0; ops < kMostOps && life != 0; ++ops) {
    const OpCall call(suspects.program, suspects.maker(life));
    if (call.inputs.empty() || call.results.empty() || !is_listed("to div mul sub", call.name))
      break;
    if (call.inputs[0].argument->item_size < call.results[0].argument->item_size) return call.op;
    life = call.inputs[0].argument->life;
  }
  return 0;
}

void find_wide_tensors(Suspects& suspects) {
  constexpr std::size_t kManySamples = 16;
  const Program& program = suspects.program;
  const Statements& statements = suspects.search.statements;
  const auto is_sample = [&](Index life) {
    const History::Life& block = program.life(life);
    return program.op(block.op).module == 0 && suspects.role(life) == Role::kOther &&
           statements.round_at(block.died) > statements.round_at(block.born) + 2;
  };
  for (const Lives& site : suspects.sites_at_peak([&](Index life) {
         return !suspects.is_model_state(life) &&
                (suspects.size(life) >= suspects.share_of_peak(10) || is_sample(life)) &&
                !program.is_cast_weight(life) && widening_behind(suspects, life) != 0;
       })) {
    const Index life = site.front();
    const OpCall cast(program, widening_behind(suspects, life));
    const bool is_data =
        program.op(cast.op).module == 0 &&
        (suspects.is_read_in_parts(life) || (site.size() >= kManySamples && is_sample(life)));
    if (!is_data && suspects.size(life) < suspects.share_of_peak(10)) continue;
    if (!is_data && (cast.op != suspects.maker(life) || suspects.role(life) == Role::kInput))
      continue;
    const bool is_part =
        2 * cast.inputs[0].elements() <= suspects.elements(cast.inputs[0].argument->life);
    // The user cannot rewrite a library's own cast.
    const bool is_librarys =
        !place_of(program.state, 0, program.stack_of(cast.op)).library_line.empty();
    if (!is_data && (is_part || is_librarys || suspects.readers(life).empty())) continue;
    Waste waste = suspects.describe(is_data ? Form::kWidenedData : Form::kWidenedTensor, site);
    waste.share = static_cast<double>(cast.inputs[0].argument->item_size) /
                  cast.results[0].argument->item_size;
    suspects.offer(std::move(waste), Savings(suspects.alike(site)));
  }
}

// A buffer that is only ever filled from a narrower type, as with 8-bit frames for a replay.
void find_wide_stores(Suspects& suspects) {
  const Program& program = suspects.program;
  for (const Lives& site : suspects.sites_at_peak([&](Index life) {
         return !suspects.is_model_state(life) && suspects.has_known_uses(life) &&
                is_constant_factory(suspects.op_name(life)) &&
                program.origin(life).place.module == 0;
       })) {
    std::vector<Index> writes = suspects.readers(site.front());
    std::erase_if(writes, [&](Index op) {
      const std::vector<Operand> written = OpCall(program, op).written();
      return op != 0 && (written.empty() || written[0].argument->life != site.front());
    });
    const auto is_widening = [&](Index op) {
      return widens(program, op) && OpCall(program, op).inputs[1].rank() != 0;
    };
    if (writes.size() < 2 || !std::all_of(writes.begin(), writes.end(), is_widening)) continue;
    Waste waste = suspects.describe(Form::kWidenedStore, site);
    for (const Index op : writes) {
      const auto [from, to] = widths_of_cast(program, op);
      waste.share = std::max(waste.share, static_cast<double>(from) / to);
    }
    waste.other_line = suspects.line_of_op(writes.front());
    const Savings savings(site, waste.share);
    suspects.offer(std::move(waste), savings);
  }
}

// PEFT keeps adapters in float32, so each of them saves a float32 copy of its input.
void find_adapter_inputs(Suspects& suspects) {
  const auto is_input = [&](Index life) {
    return suspects.dtype(life) == "f32" &&
           suspects.is_from(life, "peft/tuners/", "_cast_input_dtype");
  };
  const Lives held = suspects.at_peak(is_input);
  if (suspects.bytes(held) < suspects.share_of_peak(10) || held.empty()) return;
  const Lives all = suspects.all([&](Index life) {
    return suspects.dtype(life) == "f32" && !suspects.is_model_state(life) &&
           suspects.is_from(life, "peft/tuners/lora/layer.py", "forward");
  });
  suspects.offer(suspects.describe(Form::kAdapterInputs, held), Savings(all),
                 {.caveat = Caveat::Kind::kOtherPrecision});
}

void find_doubles(Suspects& suspects) {
  const auto is_double = [&](Index life) {
    const bool is_numpys = is_array(suspects, life) && suspects.op_name(life).empty() &&
                           !suspects.program.origin(life).traits().is_planned &&
                           suspects.program.uses_of(life).empty();
    return is_listed("f64 c128", suspects.dtype(life)) && !is_numpys;  // It has no other default.
  };
  const Lives held = suspects.at_peak(is_double);
  if (suspects.bytes(held) < std::max(suspects.share_of_peak(2), 16 * kLeastWaste)) return;
  // The first large one shows where the type came in.
  const Lives all = suspects.all(is_double);
  Waste waste = suspects.describe(Form::kFloat64, held);
  waste.other_line = suspects.program.line_of_life(all.front());
  suspects.offer(
      std::move(waste), Savings(all, 0.5),
      {.is_trade_off = suspects.device.is_cpu(), .caveat = Caveat::Kind::kOtherPrecision});
}

}  // namespace

// Autocast's cache is off, or each call has a region of its own.
void find_recast_weights(Suspects& suspects) {
  constexpr std::size_t kFewestCasts = 3;
  const Program& program = suspects.program;
  std::map<Index, Lives> by_weight;
  for (const Index life : suspects.at_peak([&](Index each) {
         return !suspects.is_explained(each) && program.is_cast_weight(each) &&
                program.op(program.life(each).op).module != 0;
       })) {
    const Index weight = program.inputs_of(program.maker_of(life)).front().life;
    if (suspects.role(weight) == Role::kParameter && !is_frozen(suspects, weight))
      by_weight[weight].push_back(life);
  }
  Lives casts;
  std::size_t most = 0;
  for (const auto& [weight, own] : by_weight) {
    if (own.size() < kFewestCasts) continue;
    casts.insert(casts.end(), own.begin(), own.end());
    most = std::max(most, own.size());
  }
  if (casts.empty()) return;
  Waste waste = suspects.describe(Form::kRecastWeights, casts);
  waste.count = static_cast<std::int64_t>(most);
  for (const Index life : casts) {
    if (const std::string shared = common_path(waste.module, suspects.module(life));
        !shared.empty())
      waste.module = shared;
  }
  // Each copy has a gradient of its own, which backward widens and adds to the others.
  Savings savings(suspects.alike(casts));
  savings.shrink(suspects.all([&](Index life) {
    return program.is_backward(program.life(life).op) && !suspects.is_model_state(life) &&
           suspects.elements(life) == suspects.elements(casts.front());
  }));
  suspects.offer(std::move(waste), std::move(savings), {.caveat = Caveat::Kind::kOtherPrecision});
}

// Autocast narrows products and convolutions, and most of what follows from them.
void find_float32_activations(Suspects& suspects) {
  const Lives held = suspects.at_peak([&](Index life) {
    return suspects.role(life) == Role::kActivation && suspects.dtype(life) == "f32" &&
           !suspects.is_explained(life) && !suspects.module(life).empty();
  });
  Lives products = held;
  std::erase_if(products, [&](Index life) {
    return !is_product(suspects.op_name(life)) && !suspects.op_name(life).starts_with("conv");
  });
  if (!suspects.device.is_cuda() ||
      suspects.bytes(held) < std::max(suspects.share_of_peak(2), 8 * kLargeTradeOff) ||
      5 * suspects.bytes(products) < suspects.bytes(held))
    return;
  Waste waste = suspects.describe(Form::kFloat32Activations, held);
  const Program& program = suspects.program;
  const Index root = program.call(program.op(program.life(products.front()).op).module).root;
  if (root == 0) return;
  waste.line = line_of(program.state, 0, program.call(root).stack);
  waste.library_line.clear();
  waste.module = program.text(program.call(root).path);
  const Lives all = suspects.all([&](Index life) {
    return !suspects.is_model_state(life) &&
           (suspects.dtype(life) == "f32" || suspects.dtype(life).empty());
  });
  suspects.offer(std::move(waste), Savings(all, 0.5),
                 {.is_trade_off = true, .caveat = Caveat::Kind::kOtherPrecision});
}

void find_wide_types(Suspects& suspects) {
  find_wide_weights(suspects);
  find_replaced_weights(suspects);
  find_adapter_inputs(suspects);
  find_wide_tensors(suspects);
  find_wide_stores(suspects);
  find_doubles(suspects);
}

}  // namespace opmem::report::advice
