#include "footprint.h"

#include <algorithm>
#include <cctype>

namespace opmem::fit {
namespace {

constexpr double kInputsInBlock = 24;  // A transformer's block saves about as many.

double bytes_under(const Breakdown& parts, std::string_view key) {
  const auto found =
      std::find_if(parts.begin(), parts.end(), [&](const auto& part) { return part.first == key; });
  return found != parts.end() ? static_cast<double>(found->second) : 0;
}

// Such as "GPT.blocks.3.mlp", or "encoder.layers.encoder_layer_3".
bool is_in_repeated_block(std::string_view module) {
  return std::adjacent_find(module.begin(), module.end(), [](char first, unsigned char second) {
           return (first == '.' || first == '_') && std::isdigit(second) != 0;
         }) != module.end();
}

bool is_made_by_pass(Role role) {
  return role == Role::kActivation || role == Role::kTemporary || role == Role::kInput;
}

bool has_evaluated(const Trial& trial) {
  const std::vector<Phase>& phases = trial.result.phases;
  return trial.result.job.eval_batch != 0 &&
         (std::count(phases.begin(), phases.end(), Phase::kEvaluation) != 0 ||
          trial.result.batches != 0 || trial.result.job.trainer == JobFacts::Trainer::kNone);
}

double activation_bytes(const MemoryView& view) {
  return bytes_under(view.by("role"), "activation");
}

// The forward phase also has what follows backward, such as clipping, which may be its peak.
MemoryView end_of_forward(const Trial& trial) {
  constexpr double kLeastShare = 0.005;
  const auto step = has_evaluated(trial) && trial.result.steps > 1 ? std::optional<std::int64_t>(2)
                                                                   : std::nullopt;
  MemoryView best = trial.report().peak(trial.device, {step, "forward"});
  if (activation_bytes(best) > kLeastShare * static_cast<double>(best.bytes)) return best;
  for (const Within& within : {Within{step, "backward"}, Within{step, "forward", "aten::linear"},
                               Within{step, "forward", "aten::convolution"}}) {
    try {
      MemoryView view = trial.report().peak(trial.device, within);
      if (activation_bytes(view) > activation_bytes(best)) best = std::move(view);
    } catch (const std::invalid_argument&) {
      // The job has no such op.
    }
  }
  return best;
}

}  // namespace

double Footprint::peak(const Levels& levels, const StepShape& shape) const {
  const auto samples = static_cast<double>(shape.samples(levels));
  const auto recomputed = static_cast<double>(levels.checkpointed);
  const double saved =
      block * (static_cast<double>(shape.blocks) - recomputed) + checkpointed * recomputed;
  const double carried = keeps_gradients || shape.passes(levels) > 1 ? gradients : 0;
  const double loss = levels.has_fused_loss ? fused_head : head;
  return parameters + optimizer_state + other +
         std::max({carried + samples * (saved + std::max(loss, block)), gradients + samples * block,
                   gradients + (levels.has_fused_optimizer ? 0 : update)});
}

Footprint read_footprint(const Trial& trial, const Levels& levels, const StepShape& shape,
                         const Footprint& earlier) try {
  const Report& report = trial.report();
  const Breakdown phases = report.peak(trial.device).phases;
  if (bytes_under(phases, "forward") == 0 || bytes_under(phases, "backward") == 0)
    return {.other = static_cast<double>(training_peak(trial))};
  const MemoryView forward = end_of_forward(trial);
  const Breakdown forward_roles = forward.by("role");
  // An offloaded optimizer takes nothing on the card.
  const Breakdown update_roles = bytes_under(phases, "optimizer") == 0
                                     ? Breakdown{}
                                     : report.peak(trial.device, {.phase = "optimizer"}).by("role");
  Footprint found{.parameters = bytes_under(forward_roles, "parameter"),
                  .gradients = bytes_under(update_roles, "gradient"),
                  .optimizer_state = bytes_under(forward_roles, "optimizer_state"),
                  .update = levels.has_fused_optimizer ? earlier.update
                                                       : bytes_under(update_roles, "temporary")};
  const double carried = bytes_under(forward_roles, "gradient");
  found.keeps_gradients =
      shape.passes(levels) > 1 ? earlier.keeps_gradients : carried > found.gradients / 2;

  double in_blocks = 0;
  double outside_blocks = 0;
  for (const Block& each : forward.blocks) {
    if (!is_made_by_pass(each.attribution->role)) continue;
    const bool is_in_block = shape.blocks != 0 && is_in_repeated_block(each.attribution->module);
    (is_in_block ? in_blocks : outside_blocks) += static_cast<double>(each.size);
  }
  found.other = static_cast<double>(forward.bytes + trial.outside) - found.parameters -
                found.optimizer_state - carried - in_blocks - outside_blocks;

  // Backward begins with the loss's gradients. A peak far above that is from its end.
  const auto samples = static_cast<double>(shape.samples(levels));
  const double rise = bytes_under(phases, "backward") - static_cast<double>(forward.bytes);
  const double head = (outside_blocks + std::clamp(rise, 0.0, outside_blocks)) / samples;
  if (levels.has_fused_loss) {
    found.fused_head = head;
    found.head = std::max(earlier.head, head);
  } else {
    found.head = head;
    found.fused_head = std::min(earlier.fused_head, head);
  }

  if (shape.blocks == 0) return found;
  const auto recomputed = static_cast<double>(levels.checkpointed);
  const double saving = static_cast<double>(shape.blocks) - recomputed;
  found.checkpointed = earlier.checkpointed;
  found.block = earlier.block;
  if (saving != 0) {
    found.block = in_blocks / samples / (saving + recomputed / kInputsInBlock);
    found.checkpointed = found.block / kInputsInBlock;
  } else {
    found.checkpointed = in_blocks / samples / recomputed;
  }
  return found;
} catch (const std::exception&) {  // The trace no longer holds those steps, or never had them.
  return {.other = static_cast<double>(training_peak(trial))};
}

Footprint predict_footprint(Footprint unchanged, const Setup& setup, const JobFacts& job,
                            std::int64_t ranks) {
  Footprint found = unchanged;
  const auto scale_state = [&](double share) {
    for (double* const part :
         {&found.parameters, &found.gradients, &found.optimizer_state, &found.update})
      *part *= share;
  };
  if (setup.bf16) {
    scale_state(0.5);
    for (double* const part : {&found.block, &found.checkpointed, &found.head, &found.fused_head})
      *part /= 2;
  }
  if (setup.has_8bit_optimizer) {
    found.optimizer_state =
        std::min(found.optimizer_state, 2 * static_cast<double>(job.trainable_parameters));
    found.update = 0;
  }
  if (setup.adapters != Setup::Adapters::kNone)
    found.gradients = found.optimizer_state = found.update = 0;
  if (setup.adapters == Setup::Adapters::kQlora)
    found.parameters = std::min(found.parameters, 0.6 * static_cast<double>(job.parameters));
  const bool is_widened = job.has_master_shards && !job.is_sharded && !job.has_adapters &&
                          setup.adapters == Setup::Adapters::kNone &&
                          (setup.bf16 || job.dtype != "float32");
  if (setup.shard != 0 && is_widened) scale_state(2);
  if (setup.shard != 0)
    scale_state(static_cast<double>(job.is_sharded ? ranks : 1) / static_cast<double>(setup.shard));
  if (setup.offload) scale_state(0);
  // It may hold copies of the state, such as DDP's buckets.
  if (setup != Setup{}) found.other = 0;
  return found;
}

std::int64_t training_peak(const Trial& trial) {
  if (!has_evaluated(trial)) return trial.allocated + trial.outside;
  // An evaluation gathers its outputs in the phase "forward".
  const Breakdown phases = trial.report().peak(trial.device).phases;
  return trial.outside + static_cast<std::int64_t>(std::max({bytes_under(phases, "setup"),
                                                             bytes_under(phases, "backward"),
                                                             bytes_under(phases, "optimizer")}));
}

// Of the second step: the first makes the optimizer's state, and a later one has the largest batch.
double step_seconds(const Trial& trial) {
  const std::vector<StepSample>& samples = trial.result.samples;
  if (samples.size() < 2) return samples.empty() ? 0 : samples[0].seconds;
  const double seconds = samples[1].seconds - samples[0].seconds;
  // A plain loop may itself update at every nth batch, and then counts the parts of divided ones.
  const JobFacts& job = trial.result.job;
  const std::int64_t passes = samples[1].backward_passes - samples[0].backward_passes;
  if (job.trainer != JobFacts::Trainer::kNone || job.accumulation == 0 || passes == 0)
    return seconds;
  return seconds * static_cast<double>(job.accumulation) / static_cast<double>(passes);
}

}  // namespace opmem::fit
