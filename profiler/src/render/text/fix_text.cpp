#include "render/text/fix_text.h"

#include <fmt/format.h>

#include "render/text/caveat_text.h"
#include "render/text/view_text.h"
#include "render/text/waste_text.h"

namespace opmem::report {
namespace {

using advice::Loop;

FixWords words_of(const advice::DropTensor& drop, Loop loop) {
  const std::string made_at = short_line(drop.line);
  if (!drop.replaced.empty()) {
    const std::string names = printable(fmt::format("{}", fmt::join(drop.replaced, ", ")));
    return {"drop", drop.line, fmt::format("drop the last turn's {} before {}", names, made_at),
            fmt::format("The old {}[{}] stays alive while that line computes the next. Set {} to "
                        "None just before it.",
                        printable(drop.dtype), fmt::join(drop.shape, ","), names)};
  }
  std::string name = printable(
      drop.path.empty() ? fmt::format("the {}[{}]", drop.dtype, fmt::join(drop.shape, ","))
                        : drop.path);
  // A global's path begins with its file, which the line already names.
  const std::string root = made_at.substr(0, made_at.rfind(':')) + ": ";
  if (name.starts_with(root)) name.erase(0, root.size());
  if (!drop.attribute.empty()) name = "self." + printable(drop.attribute);
  std::string when =
      drop.last_use.empty()
          ? "before backward"
          : (drop.after_loop ? "after the loop around " : "after ") + short_line(drop.last_use);
  if (!drop.has_stacks) when = "after its last use, by " + printable(drop.last_use);
  if (loop == Loop::kNative) {
    return {"drop", drop.line, fmt::format("drop {} (from {}) {}", name, made_at, when),
            "Nothing in the profile reads it later: release it there, or give its variable a "
            "smaller scope."};
  }
  std::string holder = drop.is_model_result ? "a variable with the model's result" : "a variable";
  if (!drop.attribute.empty()) holder = name;
  if (!drop.path.empty()) holder = printable(drop.path);
  return {"drop", drop.line, fmt::format("drop {} (from {}) {}", name, made_at, when),
          fmt::format("Nothing in the profile reads it later, and only {} keeps it: `del` that or "
                      "set it to None {}.",
                      holder, when)};
}

std::string how_to_checkpoint(const advice::CheckpointLayers& layers, Loop loop) {
  const char* const name =
      layers.has_new_names ? "activation_checkpointing" : "gradient_checkpointing";
  const char* const those = layers.is_all() ? "them" : "those";
  const std::string model =
      layers.model && !layers.model->variable.empty() ? printable(layers.model->variable) : "model";
  std::string lead =
      layers.is_switched_on && layers.is_in_eval_mode ? "It is on, but eval mode ignores it. " : "";
  if (!layers.is_transformers) {
    return fmt::format(
        "{}For each of {}, set layer.forward = functools.partial(checkpoint, layer.forward, "
        "use_reentrant=False), with `checkpoint` from torch.utils.checkpoint.",
        lead, those);
  }
  if (layers.is_in_eval_mode) {
    if (lead.empty())
      lead = fmt::format("Call {}.{}_enable(), which eval mode ignores. ", model, name);
    return fmt::format(
        "{}Set layer.training = True for each of {}. model.train() would also switch on dropout.",
        lead, those);
  }
  if (layers.is_all() && loop == Loop::kTrainer && layers.models == 1) {
    return fmt::format("Pass {}=True to TrainingArguments{}.", name,
                       layers.has_new_names ? ", which was gradient_checkpointing=True" : "");
  }
  return fmt::format(
      "Call {}.{}_enable(){}.", model, name,
      layers.is_all() ? "" : ", then set layer.gradient_checkpointing = False in the later layers");
}

FixWords words_of(const advice::CheckpointLayers& layers, Loop loop) {
  const std::string all = join(layers.patterns, ", ");
  if (layers.is_compiled) {
    return {
        "checkpoint", all, "let torch.compile recompute more of " + printable(all),
        "Set torch._functorch.config.activation_memory_budget to 0.5 or less, or checkpoint the "
        "layers inside the compiled model.",
        "more forward time"};
  }
  std::string which;
  if (layers.model) {
    which = fmt::format(" This is for the {} that {} calls.", printable(layers.model->type),
                        short_line(layers.model->line));
  }
  const std::string each =
      layers.models > 1 ? fmt::format(" in each of {} models", layers.models) : "";
  const std::string first =
      layers.is_all() ? ""
                      : fmt::format("the first {} of the {} ", layers.layers, layers.all_layers);
  return {"checkpoint", layers.is_all() ? all : fmt::format("{}[:{}]", all, layers.layers),
          "checkpoint " + first + printable(all) + each, how_to_checkpoint(layers, loop) + which};
}

std::string how_to_split(const advice::SplitBatch& split, Loop loop) {
  const std::int64_t size = split.size();
  if (!split.is_training) {
    return split.is_trainers_evaluation
               ? fmt::format("Pass per_device_eval_batch_size={} to TrainingArguments.", size)
               : fmt::format("Give the model {} at a time where no backward follows.", size);
  }
  const std::string steps =
      fmt::format("{}{}", split.accumulation_steps(),
                  split.batches_per_step == 0 ? " (times its value now)" : "");
  if (loop == Loop::kTrainer) {
    return fmt::format(
        "Pass per_device_train_batch_size={} and gradient_accumulation_steps={} to "
        "TrainingArguments.",
        size, steps);
  }
  if (loop == Loop::kLightning) {
    return fmt::format(
        "Give the DataLoader batch_size={}, and the Trainer accumulate_grad_batches={}.", size,
        steps);
  }
  if (split.batches_per_step != 1) {
    return fmt::format(
        "Split each batch into {0} of {1}, and for each part call backward() on today's loss "
        "divided by {0}. "
        "Step the optimizer after the same samples as now.",
        split.parts, size);
  }
  return fmt::format(
      "Call (loss / {0}).backward() for each batch of {1}, and step the optimizer after {0} of "
      "them.",
      split.accumulation_steps(), size);
}

FixWords words_of(const advice::SplitBatch& split, Loop loop) {
  if (split.is_training && !split.has_weight_gradients) {
    return {"micro_batch", std::to_string(split.size()),
            fmt::format("batches of {}, in place of {}", split.size(), split.batch),
            fmt::format("Run the model and its backward on {} at a time, and join the results.",
                        split.size()),
            "little"};
  }
  const std::string smaller = split.is_training
                                  ? fmt::format("batches of {} with {} accumulation steps",
                                                split.size(), split.accumulation_steps())
                                  : fmt::format("run inference on batches of {}", split.size());
  return {"micro_batch", std::to_string(split.size()),
          fmt::format("{}, in place of {}", smaller, split.batch), how_to_split(split, loop),
          "little"};
}

FixWords words_of(const advice::DisableGrad& call, Loop loop) {
  if (loop == Loop::kNative) {
    return {"no_grad", call.line, "build no graph for " + printable(call.line) + " in inference",
            "Autograd saves tensors in calls that no backward in the profile uses. Put a "
            "torch::NoGradGuard before those calls."};
  }
  if (call.is_only_in_eval_mode) {
    return {"no_grad", call.line,
            fmt::format("build no graph at {} in eval mode", short_line(call.line)),
            "That line also trains the model. In eval mode it still saves tensors for a backward, "
            "and none uses them. Put it in `with torch.set_grad_enabled(model.training):`."};
  }
  return {"no_grad", call.line, fmt::format("run {} under torch.no_grad()", short_line(call.line)),
          "Autograd saves that call's tensors for a backward, and none in the profile uses them. "
          "Put it in `with torch.no_grad():`."};
}

FixWords words_of(const advice::SetOptimizerOption& set, Loop loop) {
  using enum advice::SetOptimizerOption::Option;
  const std::string name = set.optimizer.empty() ? "the optimizer" : printable(set.optimizer);
  if (set.option == kNoForeach) {
    return {"optimizer", "foreach=False", "pass foreach=False to " + name,
            "It then updates one tensor at a time, with no temporary of the whole model's size.",
            "a slower update"};
  }
  if (set.option == kFused && loop == Loop::kTrainer) {
    return {"optimizer", "fused=True", "use the fused " + name,
            "Pass optim=\"adamw_torch_fused\" to TrainingArguments. Rounding differs a little."};
  }
  if (set.option == kFused) {
    return {"optimizer", "fused=True", "pass fused=True to " + name,
            "In place of `foreach`, it updates with no temporaries. Rounding differs a little."};
  }
  if (set.option == kSetToNone) {
    return {"optimizer", "set_to_none=True",
            loop == Loop::kNative ? "call zero_grad(/*set_to_none=*/true)"
                                  : "call zero_grad(set_to_none=True)",
            "Gradients are then freed, not zeroed."};
  }
  return {"optimizer", "zero_grad()", "call zero_grad() before the forward",
          loop == Loop::kLightning
              ? "Lightning keeps the last step's gradients through training_step: call "
                "self.zero_grad() in on_train_batch_end, unless you accumulate."
              : fmt::format("The last step's gradients now live through it. Add a call for each "
                            "optimizer just before {}.",
                            set.line.empty() ? "it" : short_line(set.line))};
}

FixWords words_of(const advice::ChunkLoss& loss, Loop loop) {
  std::string lead;
  if (loss.loss_line != loss.line) {
    lead = loop == Loop::kTrainer
               ? "In a Trainer's compute_loss, take `hidden` from the base model. "
               : "Take `hidden` from the base model. ";
    lead += loss.shifts_labels
                ? "The targets are the next tokens: F.pad(labels, (0, 1), value=-100)[:, 1:]. "
                : fmt::format("Make the targets as {} does, with any shift. ",
                              short_line(loss.loss_line));
  }
  std::string divisor = loss.divides_by_items ? ", and divide by num_items_in_batch" : "";
  if (!loss.is_sum) {
    divisor = fmt::format(", and divide by the number of targets that are not {}",
                          loss.ignore_index.value_or(-100));
  }
  return {
      "chunk", loss.line,
      fmt::format("compute the loss in {} chunks ({})", loss.chunks, short_line(loss.loss_line)),
      fmt::format("{0}With a row for each token, sum checkpoint(lambda h, y: "
                  "cross_entropy(head(h){4}, y, {3}"
                  "reduction=\"sum\"), h, y, use_reentrant=False) over zip(hidden.chunk({1}), "
                  "targets.chunk({1})){2}. Rounding differs a little.",
                  lead, loss.chunks, divisor,
                  loss.ignore_index ? fmt::format("ignore_index={}, ", *loss.ignore_index) : "",
                  loss.widens_logits ? ".float()" : "")};
}

FixWords words_of(const advice::CopyViews& views, Loop /*loop*/) {
  return {"copy", views.path, "keep copies, not views, in " + printable(views.path),
          fmt::format("A view keeps all of its block, from {}, alive: store view.{}().",
                      short_line(views.line), views.is_numpy ? "copy" : "clone")};
}

FixWords words_of(const advice::CollectGarbage& garbage, Loop /*loop*/) {
  return {"collect", garbage.path, "free the " + printable(garbage.path),
          fmt::format("Only a cycle of references keeps these blocks, from {}: break it, or call "
                      "gc.collect() once each turn of the loop has let go of them.",
                      short_line(garbage.line)),
          "little"};
}

FixWords words_of(const advice::DonateArguments& donation, Loop /*loop*/) {
  std::string name = donation.function;
  if (name.starts_with("jit(") && name.ends_with(')')) name = name.substr(4, name.size() - 5);
  const std::string quoted = printable('"' + join(donation.parameters, "\", \"") + '"');
  return {"donate", donation.function,
          printable(fmt::format("donate {} to {}", join(donation.parameters, " and "), name)),
          fmt::format(
              "Add donate_argnames={} to its jax.jit. The arrays that you pass are then deleted, "
              "also where another variable has them.",
              donation.parameters.size() == 1 ? quoted : "(" + quoted + ")")};
}

}  // namespace

FixWords fix_words(const Advice& advice, const PredictedFix& fix) {
  FixWords words = std::visit(
      [&]<class Change>(const Change& change) {
        if constexpr (std::is_same_v<Change, advice::Waste>) {
          return waste_words(change, advice);
        } else {
          return words_of(change, advice.loop);
        }
      },
      fix.change);
  const auto* const split = std::get_if<advice::SplitBatch>(&fix.change);
  if (split != nullptr && split->is_training && fix.when.phase == "inference")
    words.how += " The figure leaves an evaluation's batches as they are.";
  if (fix.is_bound) {
    words.how += fmt::format(" It saves up to {}{}.", format_bytes(fix.saves),
                             fix.is_beyond_peak ? ", beside this peak" : "");
  }
  if (fix.range && !advice.is_lower_bound()) {
    words.how += fmt::format(" cuDNN picks new workspaces, so the peak can be from {} to {}.",
                             format_bytes(fix.range->first), format_bytes(fix.range->second));
  }
  if (fix.caveat) {
    words.how += ' ' + caveat_text(*fix.caveat);
    words.cost.clear();
  }
  if (fix.recomputed_share) {
    words.cost = fmt::format("{:.0f}% more {}", std::clamp(100 * *fix.recomputed_share, 1.0, 100.0),
                             advice.has_time_estimate ? "time (estimate)" : "forward time");
  }
  return words;
}

Fix public_fix(const Advice& advice, const PredictedFix& fix) {
  const FixWords words = fix_words(advice, fix);
  const char* bound = fix.range ? "about " : "";
  if (advice.is_lower_bound()) bound = "at least ";
  std::string text = fix.is_bound ? fmt::format("{}: {}", words.change, words.how)
                                  : fmt::format("{}: peak {}{}, from {}. {}", words.change, bound,
                                                format_bytes(fix.peak),
                                                format_bytes(fix.peak + fix.saves), words.how);
  if (!words.cost.empty()) text += fmt::format(" It costs {}.", words.cost);
  if (const std::string when = when_text(fix.when); !when.empty() && !advice.is_lower_bound())
    text += fmt::format(" The peak is then{}.", when);
  return {words.kind, words.target, fix.peak,
          fix.saves,  text,         fix.keeps_results() ? "same" : "changed",
          fix.range,  fix.is_bound};
}

}  // namespace opmem::report
