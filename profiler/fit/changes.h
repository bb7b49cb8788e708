// Changes to a job that a trial applies to its unchanged script: opmem/_virtual_gpu/changes.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opmem::fit {

struct Cause;
struct Trial;
struct TrialRequest;

struct Change {
  enum class Kind {
    kExpandableSegments,
    kMicroBatch,
    kCheckpoint,
    kFusedLoss,
    kEvalBatch,
    kEvalOffload,
    kFusedOptimizer,
    k8BitOptimizer,
    kShard,
    kOffload,
    kBf16,
    kLora,
    kQlora,
  };
  Kind kind = Kind::kExpandableSegments;
  std::int64_t number = 0;  ///< 0 for all blocks, and for a kind that takes no number.

  bool operator==(const Change&) const = default;
};

/// Reads "shard=4,checkpoint". Throws std::invalid_argument, also for two that exclude each other.
std::vector<Change> parse_changes(std::string_view text);
/// As `--with` takes it. With the number 0, this is the kind's name.
std::string to_string(const Change& change);
std::optional<Change::Kind> kind_named(std::string_view name);

/// `unchanged` must have no changes yet. A shard sets the ranks, and the cards of one node.
TrialRequest with_changes(TrialRequest unchanged, std::vector<Change> changes);

/// What became of a change. One that the run did not reach is neither applied nor refused.
struct ChangeResult {
  Change change;
  bool is_applied = false;  ///< Also if the job had it already.
  std::string edit = {};    ///< Lines that say what to write, and where.
  std::string refusal = {};
};

/// One for each of the request's changes, in their order, from all of the trial's processes.
std::vector<ChangeResult> change_results(const TrialRequest& request, const Trial& trial);
/// A change was refused, or the job ran through and one never took effect.
std::optional<Cause> cause_in_changes(const TrialRequest& request, const Trial& trial);

/// A training as it runs, with the trial's changes. Of several, this is the latest.
struct JobFacts {
  enum class Trainer { kNone, kTransformers, kTrl, kLightning };
  Trainer trainer = Trainer::kNone;
  std::int64_t batch = 0;  ///< For one card. 0 if no trainer or DataLoader sets it.
  /// micro_batch may be any divisor of `batch * accumulation`. A plain loop's own is not counted.
  std::int64_t accumulation = 0;
  std::int64_t global_batch = 0;   ///< Those two, times the cards that share a step.
  std::int64_t eval_batch = 0;     ///< 0 if no Trainer or DataLoader is known to evaluate.
  bool keeps_global_batch = true;  ///< False if a shard could not divide it among the cards.
  std::int64_t blocks = 0;
  std::int64_t checkpointed_blocks = 0;  ///< Leaves out those that the model's own code recomputes.
  std::string dtype;                     ///< Of most parameters: "float32".
  std::int64_t parameters = 0;
  std::int64_t trainable_parameters = 0;
  bool is_sharded = false;
  bool has_adapters = false;
  bool has_master_shards = false;  ///< Sharding would keep the trained weights in float32.
  /// The kinds that can be applied, and that the job does not have in full already.
  std::vector<Change::Kind> possible;
  std::map<std::string, std::string> obstacles;  ///< Why a kind, by its name, cannot be applied.
};

/// What the unchanged job's trace shows. Reading it replays the trace, so do that once.
struct Evidence {
  bool can_split_batch = false;
  bool can_spread_batches = false;  ///< Over cards, each of them whole, in place of accumulation.
  bool can_recompute = false;
  JobFacts job;
};
Evidence evidence_of(const Trial& unchanged);

/// Whether the job computes the same with that one of the changed trial's changes, but for
/// rounding.
bool keeps_results(const Change& change, const Evidence& evidence, const JobFacts& changed);

}  // namespace opmem::fit
