#include "render/text/caveat_text.h"

#include <fmt/core.h>

#include "render/text/view_text.h"

namespace opmem::report {
namespace {

// It follows the caveat's subject, if there is one.
const char* caveat_clause(advice::Caveat::Kind kind) {
  using enum advice::Caveat::Kind;
  switch (kind) {
    case kCombinesSamples:
    case kPairsSamples:
      return "combines samples of the batch";
    case kUnknownOp:
      return "is not known to treat each sample alone";
    case kUnevenTargets:
      return "averages over targets that may be ignored or weighted unevenly, so weigh each batch "
             "by its share of them";
    case kDependsOnPlace:
      return "may depend on a sample's place in the batch";
    case kScalesBySize:
      return "may scale by the batch size";
    case kReadByHost:
      return "gives your code a value of the whole batch";
    case kDrawsRandomNumbers:
      return "would draw other random numbers, as with another seed";
    case kOtherBatchSize:
      return "runs on a batch of another size";
    case kStateFromEarlierBatch:
      return "takes a state from the batch before";
    case kLossIsSum:
      return "sums over the batch, so divide only if the loss is also divided by the batch size";
    case kLossIsPerSample:
      return "gives a loss that is no mean over the batch";
    case kOutputIsSum:
      return "sums over the batch";
    case kUpdatesStatistics:
      return "would update its running statistics twice a step";
    case kWritesState:
      return "would write again into a tensor that outlasts the call";
    case kMayWriteState:
      return "may change the module's state";
    case kReplacesState:
      return "reads a tensor that the module then replaces";
    case kOwnGenerator:
      return "draws from its own generator, which a checkpoint does not restore";
    case kUnknownWhenRerun:
      return "is not known to do the same when it runs again";
    case kDropoutSwitchedOn:
      return "is then switched on";
    case kWritesIntoBase:
      return "may write into the base after a view is taken, which a copy would miss";
    case kNumbersVary:
      return "computes with other numbers from call to call";
    case kNoArguments:
      return "the trace lacks the arguments of its ops";
    case kNoBatch:
      return "a model is called with no batch that the trace shows";
    case kNoMeanLoss:
      return "the trace shows no backward of a mean over the batch";
    case kBatchNorm:
      return "Batch norm then sees smaller batches, which changes the results";
    case kHostRandomNumbers:
      return "the model draws from Python's or NumPy's random numbers";
    case kLossHasOptions:
      return "the loss has weights, options or a slice of its own, which the chunks and the "
             "divisor must "
             "follow";
    case kLogitsMayBeRead:
      return "later code may read the logits, which are then never whole";
    case kSeveralBackwards:
      return "a step has several backward calls, and a smaller batch must go through all of them "
             "with the same gradients kept";
    case kWeightsAreRead:
      return "other code reads or keeps the attention weights, which a fused kernel does not give";
    case kArrayWritesUnseen:
      return "a copy misses later writes into its base, and the trace does not show those of "
             "arrays";
    case kLaterReadsUnknown:
      return "the trace lacks the code that follows, so check that nothing reads it later";
    case kLaterBackwardUnknown:
      return "the trace lacks the code that follows, so check that no later backward needs them";
    case kUnusedParameters:
      return "some parameters get no gradient, and the optimizer would skip them";
    case kOtherPrecision:
      return "the numbers have another precision";
    case kOtherDropout:
      return "dropout draws other random numbers, or none";
    case kOtherInitialization:
      return "weights that are not loaded get other random values";
    case kOtherUpdate:
      return "the optimizer may compute another update";
    case kScoresAreChanged:
      return "the scores are capped or extended, which only flex_attention can follow";
    case kTilesAreBlended:
      return "tiles are blended at their edges";
    case kCopyIsShared:
      return "a later write into either array would show in both";
    case kOtherBranchMayRead:
      return "code that did not run may need them";
    case kClippingCountsThem:
      return "the clipped norm now includes those gradients";
    case kKeepsLess:
      return "later code gets less than it does now";
    case kLossMayJoinTurns:
      return "the loss must be a sum over the turns";
    case kTruncatesGradient:
      return "gradients no longer reach earlier steps";
    case kMayNeedWhole:
      return "the computation may need all of the data at once";
    case kMayNeedNullSpace:
      return "the smaller factor lacks the last vectors, which span the null space";
    case kMendsLoss:
      return "each output is then compared only with its own target";
    case kLongerInputs:
      return "longer inputs than these would need more";
    case kOtherModel:
      return "it is then another model";
    case kOtherBatches:
      return "the batches hold other samples, or less padding";
  }
  return "";
}

}  // namespace

std::string caveat_text(const advice::Caveat& caveat) {
  const char* const clause = caveat_clause(caveat.kind);
  if (caveat.kind == advice::Caveat::Kind::kBatchNorm)
    return fmt::format("{}.", clause);  // It is certain.
  std::string subject = caveat.subject.empty() ? "" : short_op(caveat.subject) + ' ';
  if (!caveat.line.empty()) subject += fmt::format("({}) ", short_line(caveat.line));
  return fmt::format("The results may change: {}{}.", subject, clause);
}

}  // namespace opmem::report
