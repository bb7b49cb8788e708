// Why a verdict is inconclusive, and the way round.
#include <fmt/core.h>

#include <cstring>

#include "fit_output.h"
#include "values_text.h"

namespace opmem::cli {
namespace {

using report::printable;

std::string missing_call_text(const fit::Cause& cause, const fit::MissingCall& missing) {
  std::string outcome = "That is no fault of the program's";
  if (cause.kind == fit::Cause::Kind::kFallback) {
    outcome =
        fmt::format("The program went on without it{}, but on a real card it may take another path",
                    cause.bytes < 0    ? " and did not fit"
                    : cause.bytes == 0 ? ""
                                       : " and reserved " + format_bytes(cause.bytes));
  }
  return printable(fmt::format("{} calls {}{}, which the virtual GPU lacks. {}. {}",
                               missing.line.empty() ? "the program" : missing.line, missing.call,
                               missing.library.empty() ? "" : " through " + missing.library,
                               outcome, missing.way_round));
}

std::string unmeasured_text(const fit::Measuring& read) {
  if (read.samples != 0) {
    return fmt::format(
        "the samples differ in size, and only {} of {} were read, so a far larger batch may come. "
        "--all-samples reads them all, in about {}",
        read.measured, read.samples, time_words(read.seconds_left));
  }
  return fmt::format(
      "the stream's batches differ in size, and its first {} reach no upper limit, so a far larger "
      "one may come. For this check, pad each sample to the length that you truncate at, or add "
      "--all-samples if the stream has an end",
      read.measured);
}

}  // namespace

std::string cause_text(const fit::Cause& cause) {
  if (cause.follows_skip) {
    fit::Cause plain = cause;
    plain.follows_skip = false;
    return fmt::format(
        "after opmem skipped part of the job, {}. The skip may be the cause, and "
        "not the script: with --steps N, the first N steps run with nothing skipped",
        cause_text(plain));
  }
  using enum fit::Cause::Kind;
  switch (cause.kind) {
    case kSignal:
      return fmt::format("the command was killed by signal {} ({})", cause.number,
                         strsignal(static_cast<int>(cause.number)));
    case kException:
      return fmt::format("{} died of {}, as shown above",
                         cause.number == 0 ? "the program" : fmt::format("rank {}", cause.number),
                         printable(cause.detail));
    case kMissingCall:
    case kFallback:
      return cause.missing ? missing_call_text(cause, *cause.missing) : "";
    case kExitStatus:
      return fmt::format("the command exited with status {}", cause.number);
    case kChangeNotApplied:
      return to_string(cause.change) +
             (cause.detail.empty() ? " never took effect: the job ran nothing that it applies to"
                                   : " cannot be applied: " + printable(cause.detail));
    case kNoCudaMemory:
      return "the command never took memory on the GPU";
    case kCardUnused:
      return "the program never used the GPU. fit sees what PyTorch puts on a CUDA device";
    case kDoubtfulTrace:
      return cause.doubt ? printable(detail::doubt_text(*cause.doubt)) : "";
    case kOwnMemoryError:
      return "the program raised an out-of-memory error of its own";
    case kWentOnAfterRefusal:
      return fmt::format(
          "a request for {}{} failed, and the program went on with smaller ones. It fits if it "
          "handles that failure, and not if it leaves the status unchecked",
          format_bytes(cause.bytes), cause.detail.empty() ? "" : " at " + printable(cause.detail));
    case kNoStep:
      return fmt::format("the optimizer{} took no step, so the training did not run",
                         cause.detail.empty() ? "" : " from " + printable(cause.detail));
    case kTrainingNotReached:
      return fmt::format(
          "the loop at {} did not end in time, and the training comes after it. "
          "With --steps 3, opmem waits for it",
          printable(cause.detail));
    case kUnfinished:
      if (cause.detail.empty())
        return "the program did not end, nor settle into a loop whose memory had stopped growing";
      return fmt::format(
          "the program was still at {} after minutes with no step, and no sign that it would only "
          "repeat itself. "
          "With --steps N, opmem waits as long as it takes",
          printable(cause.detail));
    case kPartialOutputs:
      return fmt::format(
          "the evaluation at {} is too long to run whole, and what is made of its outputs on the "
          "card grows with them. With --steps N, nothing is skipped",
          printable(cause.detail));
    case kUnmeasuredSamples:
      return unmeasured_text(cause.samples);
    case kUnplayedRanks:
      return fmt::format(
          "each rank may get its own data at {}, and that differs in size, so another rank may "
          "need far "
          "more. {}",
          printable(cause.shares.line), unplayed_text(cause.shares));
    case kEngineNotReady:
      return "vLLM's engine failed to start, and the program went on without it";
    case kTrainsAfterEngine:
      return fmt::format(
          "the program trains after it starts vLLM at {}, where opmem stops. Run the training "
          "without vLLM, and the engine on its own",
          printable(cause.detail));
    case kSharedCard:
      return fmt::format("{} processes share the card. Each fits, but their peaks add up to {}",
                         cause.number, format_bytes(cause.bytes));
    case kTimedEnginesMayFail:
      return fmt::format(
          "{} uses cudnn.benchmark, with workspaces of up to {}. It fits here, but a real card "
          "picks other engines, and there is no room to lose one workspace to fragmentation. Set "
          "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or use a smaller batch",
          printable(cause.detail), format_bytes(cause.bytes));
    case kTimedEnginesMayFit:
      return fmt::format(
          "{} uses cudnn.benchmark. It runs out here only through fragmentation, which differs "
          "with the engines that a real card picks",
          printable(cause.detail));
    case kBranchDecides:
      return fmt::format(
          "it runs out of memory if it comes to {}, and fits if not. That depends on a score or a "
          "count that only a real run has. To judge that case, make the test hold",
          printable(cause.detail));
    case kGuessDecides:
    case kGuessFailed:
    case kSharedHost:
      return value_cause_text(cause);
    default:
      return printable(cause.detail);
  }
}

}  // namespace opmem::cli
