// A copy: cloned, joined or repeated from what is or was alive.

#include "findings/advice/evidence/dimensions.h"
#include "findings/advice/waste/arrays.h"

namespace opmem::report::advice {
namespace {

bool is_loaded(const Suspects& suspects, Index life) {
  return suspects.is_from(life, "torch/serialization.py") ||
         suspects.is_from(life, "safetensors/torch.py", "load_file");
}

// As DeepSpeed loads its own checkpoints. The user has no way to pass mmap there.
bool is_loaded_by_library(const Suspects& suspects, Index life) {
  const replay::Dictionary& names = suspects.program.state.dictionary();
  for (Id stack = suspects.stack(life); stack != 0; stack = names.stacks[stack].caller) {
    const replay::Frame& frame = names.frames[names.stacks[stack].frame];
    const std::string& file = names.texts[frame.file];
    const auto is_in = [&](const char* part) { return file.find(part) != std::string::npos; };
    if (!(is_in("torch/") || is_in("safetensors/") || is_in("opmem/") || is_in("/pickle.py")))
      return frame.library;
  }
  return false;
}

// A file's tensors, beside the model that they are copied into.
void find_loaded_checkpoints(Suspects& suspects) {
  const Program& program = suspects.program;
  const auto is_spare = [&](Index life) {
    if (!is_loaded(suspects, life) || suspects.is_model_state(life) ||
        program.life(life).block.has(replay::Block::kMapping))
      return false;
    const auto uses = program.uses_of(life);
    return std::all_of(uses.begin(), uses.end(), [&](const History::Use& use) {
      const Id stack = program.stack_of(program.op(use.op).outer);
      return use.op == 0 || suspects.has_frame(stack, "torch/serialization.py") ||
             suspects.has_frame(stack, "safetensors/") ||
             suspects.has_frame(stack, "torch/_utils.py") ||
             suspects.has_frame(stack, "", "load_state_dict");
    });
  };
  const Lives held = suspects.at_peak(is_spare);
  const bool is_copied =
      !can_see_uses(program) || std::any_of(held.begin(), held.end(), [&](Index life) {
        const auto uses = program.uses_of(life);
        return !uses.empty() &&
               suspects.has_frame(program.stack_of(uses.back().op), "", "load_state_dict");
      });
  if (held.empty() || !is_copied) return;
  if (suspects.device.is_cpu() && is_loaded_by_library(suspects, held.front())) return;
  Waste waste = suspects.describe(Form::kLoadedCheckpoint, held);
  waste.name = suspects.holder(held.front());
  // Without uses, the file may be a data set, or the model may have taken its tensors.
  suspects.offer(std::move(waste), Savings(suspects.all(is_spare)),
                 {.is_trade_off = !can_see_uses(program)});
}

// With gradient_as_bucket_view, the buckets have the role of gradients.
void find_gradient_buckets(Suspects& suspects) {
  const Lives buckets = suspects.at_peak([&](Index life) {
    return !suspects.is_model_state(life) &&
           (suspects.is_from(life, "parallel/distributed.py", "_ddp_init_helper") ||
            suspects.is_from(life, "parallel/distributed.py", "_pre_forward"));
  });
  const Lives gradients = suspects.all([&](Index life) {
    return suspects.role(life) == Role::kGradient &&
           suspects.program.is_backward(suspects.program.life(life).op);
  });
  const std::int64_t held = suspects.bytes(
      suspects.at_peak([&](Index life) { return suspects.role(life) == Role::kGradient; }));
  if (!buckets.empty() && suspects.bytes(buckets) >= held / 2)
    suspects.offer(suspects.describe(Form::kGradientBuckets, buckets), Savings(gradients));
}

// Successive stacks that share parts, as a replay buffer's frames do.
bool offer_overlapping_stacks(Suspects& suspects, Lives site) {
  constexpr std::size_t kFewestStacks = 8;
  // Inside a model they are a layer's inputs, and no buffer of frames.
  if (site.size() < kFewestStacks || suspects.program.origin(site.front()).place.module != 0)
    return false;
  std::sort(site.begin(), site.end());
  for (const std::size_t at : {site.size() - 1, site.size() - 3}) {
    const Lives later = parts_of(suspects, site[at]);
    const Lives earlier = parts_of(suspects, site[at - 1]);
    Lives shared;
    std::set_intersection(later.begin(), later.end(), earlier.begin(), earlier.end(),
                          std::back_inserter(shared));
    if (later.size() < 2 || 2 * suspects.bytes(shared) < suspects.bytes(later)) continue;
    Waste waste = suspects.describe(Form::kOverlappingStacks, site);
    waste.other_line = suspects.program.line_of_life(later.back());
    return suspects.offer(std::move(waste), Savings(suspects.alike(site)));
  }
  return false;
}

// A stack that is only reduced along its new dimension.
bool offer_running_total(Suspects& suspects, Index joined) {
  const Program& program = suspects.program;
  const std::vector<Index> readers = suspects.readers(joined);
  if (suspects.op_name(joined) != "stack" || readers.size() != 1) return false;
  const OpCall stack(program, suspects.maker(joined));
  const OpCall reader(program, readers.front());
  const Lives parts = parts_of(suspects, joined);
  if (parts.size() < 3 || !is_listed("sum mean amax amin prod", reader.name) ||
      reader.integers_at(1) != std::vector{static_cast<std::int64_t>(stack.number_at(1))})
    return false;
  Waste waste = suspects.describe(Form::kJoinedToReduce, {joined});
  waste.count = std::ssize(parts);
  waste.other_line = program.line_of_life(parts.back());
  Savings savings(suspects.alike({joined}));
  savings.shrink(suspects.alike(parts));
  return suspects.offer(std::move(waste), std::move(savings));
}

bool offer_join(Suspects& suspects, Index joined) {
  const Program& program = suspects.program;
  Lives parts = parts_of(suspects, joined);
  const std::size_t count = parts.size();
  std::erase_if(parts, [&](Index part) {
    return !suspects.is_at_peak(part) || suspects.is_model_state(part) ||
           !program
                .recorded_in(program.op(suspects.maker(part)).begin,
                             program.outer(program.life(part).op).end)
                .empty();
  });
  if (parts.size() < 3 || program.op(program.life(joined).op).module != 0) return false;
  Waste waste = suspects.describe(Form::kJoined, {joined});
  if (!waste.library_line.empty()) return false;  // The user cannot rewrite a library's own.
  waste.count = static_cast<std::int64_t>(count);
  waste.other_line = program.line_of_life(parts.back());
  Savings savings(suspects.alike({joined}));
  return suspects.offer(std::move(waste), std::move(savings));
}

// Ops that take a broadcast view in place of a repeated tensor, with no copy of their own.
bool is_only_broadcast(const Suspects& suspects, Index life) {
  const std::vector<Index> readers = suspects.readers(life);
  return !readers.empty() && std::all_of(readers.begin(), readers.end(), [&](Index op) {
    const OpCall call(suspects.program, op);
    const bool writes_it = std::any_of(call.results.begin(), call.results.end(),
                                       [&](auto& each) { return each.argument->life == life; });
    return !writes_it && (is_elementwise(call.name) || call.name.ends_with("_loss") ||
                          is_listed("gather scaled_dot_product_attention", call.name));
  });
}

// Only dimensions of extent 1 were repeated, unlike grouped heads.
bool is_expansion(const OpCall& call) {
  if (call.results.empty() || call.results[0].rank() < call.inputs[0].rank()) return false;
  const auto from = call.inputs[0].sizes;
  return std::equal(from.rbegin(), from.rend(), call.results[0].sizes.rbegin(),
                    [](std::int64_t own, std::int64_t made) { return own == 1 || own == made; });
}

// As in zeros(n, classes).scatter_(1, labels, 1).
bool is_scattered_one_hot(const Suspects& suspects, Index life) {
  constexpr std::int64_t kFewestClasses = 64;
  const std::vector<Index> readers = suspects.readers(life);
  if (!is_constant_factory(suspects.op_name(life)) || readers.empty()) return false;
  const OpCall call(suspects.program, readers.front());
  return call.name == "scatter" && call.inputs.size() == 2 &&
         kFewestClasses * call.inputs[1].elements() <= call.inputs[0].elements();
}

bool scales_by_diagonal(const Suspects& suspects, const OpCall& call, Index life) {
  const std::vector<Index> readers = suspects.readers(life);
  return is_listed("diag diag_embed diagflat", call.name) && !readers.empty() &&
         std::all_of(readers.begin(), readers.end(),
                     [&](Index op) { return is_product(OpCall(suspects.program, op).name); });
}

std::optional<Form> copy_form(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  const OpCall call(program, suspects.maker(life));
  if (call.name == "one_hot" || is_scattered_one_hot(suspects, life)) return Form::kOneHot;
  if (scales_by_diagonal(suspects, call, life)) return Form::kDiagonal;
  if (call.name == "to_dense") return Form::kDensified;
  if (call.inputs.empty() || call.inputs[0].argument->life == 0) return {};
  const Index source = call.inputs[0].argument->life;
  const bool is_from_one = std::all_of(call.inputs.begin(), call.inputs.end(),
                                       [&](auto& each) { return each.argument->life == source; });
  if (!is_from_one || suspects.size(life) < 2 * suspects.size(source) ||
      !(is_reshape(call.name) ||
        is_listed("repeat repeat_interleave tile contiguous clone stack cat", call.name)))
    return {};
  const bool repeats = call.name.starts_with("repeat") || call.name == "tile" ||
                       distinct_elements(call.inputs[0]) < call.inputs[0].elements();
  if (repeats) {
    if (is_expansion(call) && is_only_broadcast(suspects, life)) return Form::kRepeated;
    return {};
  }
  if (call.inputs.size() > 1 && call.inputs[0].elements() >= suspects.elements(source)) return {};
  return program.op(call.op).module == 0 ? std::optional(Form::kOverlappingWindows) : std::nullopt;
}

// A clone that nothing writes into, of a tensor that nothing writes into either.
bool is_needless_clone(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  const OpCall call(program, suspects.maker(life));
  if (call.name != "clone" || call.inputs.empty() || call.results.empty() ||
      program.op(call.op).module != 0 || !suspects.is_settled(life))
    return false;
  // A copied layer is trained on its own, perhaps after it has moved to another device.
  if (suspects.is_from(life, "nn/parameter.py")) return false;
  const Index source = call.inputs[0].argument->life;
  if (source == 0 || !suspects.is_at_peak(source) || suspects.is_model_state(source) ||
      suspects.size(source) != suspects.size(life) || !suspects.has_known_uses(life))
    return false;
  for (const Index each : {life, source}) {
    for (const Index op : suspects.readers(each)) {
      if (op == 0 || (op > call.op && !OpCall(program, op).written().empty())) return false;
    }
  }
  return true;
}

// Then the loop that gathers them is the cause.
bool is_kept_over_turns(const Suspects& suspects, const Lives& site) {
  const Statements& statements = suspects.search.statements;
  const std::size_t round = statements.round_at(suspects.search.peak.tick);
  return std::count_if(site.begin(), site.end(),
                       [&](Index life) {
                         const History::Life& block = suspects.program.life(life);
                         return block.inherited || statements.round_at(block.born) + 1 < round;
                       }) > 2 &&
         !suspects.program.model_calls().empty() &&
         suspects.program.op(suspects.maker(site.front())).module == 0;
}

// torch.tensor(array) copies what torch.from_numpy would share.
bool is_copy_of_array(const Suspects& suspects, Index life) {
  const Program& program = suspects.program;
  const OpCall call(program, suspects.maker(life));
  return suspects.device.is_cpu() && call.name == "to" && !call.inputs.empty() &&
         !call.results.empty() && call.inputs[0].argument->life != 0 &&
         call.inputs[0].argument->item_size == call.results[0].argument->item_size &&
         !suspects
              .at_peak([&](Index each) {
                const History::Life& array = program.life(each);
                return is_array(suspects, each) && array.born < program.life(life).born &&
                       array.block.requested == program.life(life).block.requested;
              })
              .empty();
}

}  // namespace

void find_duplicates(Suspects& suspects) {
  const Program& program = suspects.program;
  find_loaded_checkpoints(suspects);
  find_gradient_buckets(suspects);
  for (const Lives& site : suspects.sites_at_peak([&](Index life) {
         return !suspects.is_model_state(life) && !program.is_cache(life) &&
                !program.is_backward(program.life(life).op);
       })) {
    const Index life = site.front();
    if (offer_overlapping_stacks(suspects, site) || offer_running_total(suspects, life) ||
        offer_join(suspects, life))
      continue;
    if (is_copy_of_array(suspects, life)) {
      suspects.offer(suspects.describe(Form::kCopied, site), Savings(site),
                     {.caveat = Caveat::Kind::kCopyIsShared});
      continue;
    }
    std::optional<Form> form = copy_form(suspects, life);
    // The user cannot drop a library's own clone, which may be written once it has moved.
    if (!form && is_needless_clone(suspects, life) &&
        suspects.describe(Form::kCopied, {life}).library_line.empty())
      form = Form::kCopied;
    if (!form || (form == Form::kRepeated && is_kept_over_turns(suspects, site))) continue;
    Lives copies = site;
    std::erase_if(copies, [&](Index each) {
      return suspects.op_name(each) != suspects.op_name(life) && form != Form::kOneHot;
    });
    suspects.offer(suspects.describe(*form, copies), Savings(suspects.alike(copies)));
  }
}

}  // namespace opmem::report::advice
