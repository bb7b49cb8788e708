// What a fix changes in a program, with all that is needed to apply it or to describe it.
// Lines are "path:number", and names are as recorded: see printable().
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "findings/advice/waste.h"

namespace opmem::report::advice {

/// Who runs the training loop, and so whose arguments a change sets. kNative is C or C++.
enum class Loop : std::uint8_t { kOwn, kTrainer, kLightning, kNative };

/// Lets go of the tensors from one line after their last use. The other fields are the largest's.
struct DropTensor {
  std::string line;
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::string path;       // Of its retainer, if one is known.
  std::string attribute;  // Of a module, if one holds it.
  bool is_model_result = false;
  std::string last_use;     // A line. Empty if that is in backward.
  bool after_loop = false;  // The line is in a loop, which must end first.
  bool has_stacks = true;   // Without them, `last_use` is a call, and so may `line` be.
  /// If any: `line` assigns these variables in each turn, and their old values go just before it.
  std::vector<std::string> replaced = {};
};

/// Which of a program's several models is meant.
struct ModelName {
  std::string type;
  std::string line;           // That calls it.
  std::string variable = {};  // If a scan found one.
};

/// Recomputes the first `layers` of the modules that match the patterns, in order of their calls.
struct CheckpointLayers {
  std::vector<std::string> patterns = {};  // "GPT.blocks.*"
  std::size_t layers = 0;
  std::size_t all_layers = 0;
  bool is_transformers = false;
  bool has_new_names = false;  // transformers now calls it activation checkpointing.
  bool is_in_eval_mode = false;
  bool is_switched_on = false;  // And yet the layers save their activations.
  bool is_compiled = false;     // The only pattern is a compiled model, whose layers do not show.
  std::optional<ModelName> model = {};
  std::size_t models = 1;  // That are of one class, and all get the change.

  bool is_all() const { return layers == all_layers; }
};

/// Divides each batch into equal parts. In training, their gradients are accumulated.
struct SplitBatch {
  std::int64_t batch = 0;
  std::int64_t parts = 1;
  bool is_training = false;
  std::int64_t batches_per_step = 0;  // Before the change; 0 if no step was seen.
  bool has_weight_gradients = true;   // Otherwise backward only differentiates by the inputs.
  bool is_trainers_evaluation = false;

  std::int64_t size() const { return batch / parts; }
  std::int64_t accumulation_steps() const {
    return parts * std::max<std::int64_t>(batches_per_step, 1);
  }
};

/// Runs a line under torch.no_grad().
struct DisableGrad {
  std::string line;
  bool is_only_in_eval_mode = false;  // The same line also trains the model.
};

struct SetOptimizerOption {
  enum class Option : std::uint8_t { kNoForeach, kFused, kSetToNone, kZeroGradBeforeForward };
  Option option;
  std::string optimizer = {};  // "AdamW", for the first two, if it is known.
  std::string line = {};       // Of the forward, for the last, if it is known.
};

/// Computes the last linear layer and its cross entropy on part of the tokens at a time.
struct ChunkLoss {
  std::string line;       // The user's.
  std::string loss_line;  // The same, or one in transformers.
  std::int64_t chunks = 0;
  bool is_sum = false;                            // Otherwise the loss is a mean.
  std::optional<std::int64_t> ignore_index = {};  // If it is not the default.
  bool widens_logits = false;
  // What transformers does around the cross entropy, and the user's own code must then do.
  bool shifts_labels = false;
  bool divides_by_items = false;
};

/// Keeps copies on a retainer's path, in place of small views of the blocks from a line.
struct CopyViews {
  std::string path;
  std::string line;
  bool is_numpy = false;
};

/// Frees reference cycles at each turn of the loop. The path and the line are the largest's.
struct CollectGarbage {
  std::string path;
  std::string line;
};

/// Donates arguments to a function that JAX compiles.
struct DonateArguments {
  std::string function;  // As its op is named: "jit(step)".
  std::vector<std::string> parameters;
};

using Change =
    std::variant<DropTensor, CheckpointLayers, SplitBatch, DisableGrad, SetOptimizerOption,
                 ChunkLoss, CopyViews, CollectGarbage, DonateArguments, Waste>;

/// The changes that the trace shows to keep a training's results, whether or not they save memory.
struct SafeChanges {
  bool can_split_batch = false;
  bool can_spread_batches = false;  // Each card takes some of a step's batches, whole.
  bool can_recompute = false;       // Any of its repeated layers.
};

/// Why a program may compute something else after a change.
struct Caveat {
  enum class Kind : std::uint8_t {
    // Of an op, when the batch is split.
    kCombinesSamples,
    kPairsSamples,  // Each with each, as in a contrastive loss.
    kUnknownOp,
    kUnevenTargets,
    kDependsOnPlace,
    kScalesBySize,
    kReadByHost,
    kDrawsRandomNumbers,
    kOtherBatchSize,
    kStateFromEarlierBatch,
    kLossIsSum,
    kLossIsPerSample,
    kOutputIsSum,
    // Of an op that would run again.
    kUpdatesStatistics,
    kWritesState,
    kMayWriteState,
    kReplacesState,
    kOwnGenerator,
    kUnknownWhenRerun,
    kDropoutSwitchedOn,
    // Of an op that follows a view.
    kWritesIntoBase,
    // Of a module.
    kNumbersVary,
    // Of the program or the trace.
    kNoArguments,  // The trace is from an older opmem, or from another framework.
    kNoBatch,
    kNoMeanLoss,
    kBatchNorm,
    kHostRandomNumbers,
    kLossHasOptions,
    kLogitsMayBeRead,
    kSeveralBackwards,
    kArrayWritesUnseen,
    kLaterReadsUnknown,
    kLaterBackwardUnknown,
    kUnusedParameters,
    // Of a remedy for waste.
    kOtherPrecision,
    kOtherDropout,
    kOtherInitialization,
    kOtherUpdate,
    kScoresAreChanged,
    kWeightsAreRead,
    kTilesAreBlended,
    kCopyIsShared,
    kOtherBranchMayRead,
    kClippingCountsThem,
    kKeepsLess,
    kLossMayJoinTurns,
    kTruncatesGradient,
    kMayNeedWhole,
    kMayNeedNullSpace,
    kMendsLoss,
    kLongerInputs,
    kOtherModel,
    kOtherBatches,
  };

  Kind kind;
  std::string subject = {};  // The op or the module, for the kinds that have one.
  std::string line = {};     // The op's.
};

}  // namespace opmem::report::advice
