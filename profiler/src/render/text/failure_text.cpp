#include "render/text/failure_text.h"

#include <fmt/core.h>

#include "render/text/remarks.h"
#include "render/text/retainer_text.h"
#include "render/text/view_text.h"

namespace opmem::report {
namespace {

std::string unwanted_lines(std::string_view label, const Unwanted& unwanted) {
  const std::string& path = unwanted.largest.path;
  // A path to garbage is recorded with the root "garbage: " or "cycle: ".
  const std::string holder = clip(path.substr(unwanted.is_garbage ? path.find(' ') + 1 : 0), 200);
  return labelled(label, fmt::format("{}: {} is held by {}{}",
                                     unwanted.is_garbage ? "garbage" : "traceback",
                                     format_bytes(unwanted.bytes), holder,
                                     unwanted.has_other_paths ? " and others" : "")) +
         labelled("", retainer_words(unwanted.largest).both());
}

std::string cause_lines(const FailedAllocation& failure) {
  const Cause& cause = failure.cause;
  const std::int64_t held =
      failure.held.reconciliation.allocated + failure.held.reconciliation.unseen;
  const std::string size = format_bytes(cause.bytes);
  const std::string need = format_bytes(cause.need.value_or(0)) + " of " + format_bytes(cause.room);
  const bool suggests_fit = failure.held.device.is_cuda() && !failure.is_in_trial;
  const auto line = [](const std::string& text) { return labelled("cause", text); };
  using enum Cause::Kind;
  switch (cause.kind) {
    case kUnwanted:
      return unwanted_lines("cause", cause.unwanted.value_or(Unwanted{}));
    case kLimit:
      return line(
          fmt::format("a limit: the device has {} free, which the allocator may not take", size));
    case kOutsideTorch:
      return line(
          fmt::format("memory outside torch: {} is held by other processes, other libraries or the "
                      "CUDA context",
                      size));
    case kOtherPools:
      return line(
          fmt::format("a CUDA graph's pool, or a MemPool: {} is free in other pools, which this "
                      "request cannot use",
                      size));
    case kWaitingForStream:
      return line(
          fmt::format("waiting for a stream: {} is freed, but a stream may still use it", size));
    case kFragmentation:
      return line(fmt::format(
                 "fragmentation: the pool has {} free, but no usable piece is large enough",
                 size)) +
             labelled("", fmt::format("without the gaps, {} would do; a larger batch may need more",
                                      need));
    case kSmallPieces:
      return line(fmt::format("live memory, or gaps in the pool: {} is held, and the pool's free "
                              "{} is in smaller pieces",
                              format_bytes(held), size)) +
             labelled("", fmt::format("without the gaps this request would fit, but {}{}",
                                      cause.need ? "the job may need " + need
                                                 : "the trace does not show what follows it",
                                      suggests_fit ? ": check with `opmem fit`" : ""));
    case kLiveMemory:
      return line(fmt::format("live memory: {} is held{}{}", format_bytes(held),
                              cause.bytes > 0 ? fmt::format(", and only {} is cached", size) : "",
                              failure.requested > held ? "; the request itself is larger" : ""));
  }
  return "";
}

std::string lines_after_cause(const FailedAllocation& failure) {
  const Cause& cause = failure.cause;
  std::string text;
  if (cause.unwanted && cause.kind != Cause::Kind::kUnwanted)
    text = unwanted_lines("also", *cause.unwanted);
  if (cause.device_total == 0) return text;
  return text + labelled("device", fmt::format("{} = reserved {} + outside torch {} + free {}",
                                               format_bytes(cause.device_total),
                                               format_bytes(failure.held.reconciliation.reserved),
                                               format_bytes(cause.outside_torch),
                                               format_bytes(cause.device_free)));
}

}  // namespace

std::string brief_failure_text(const FailedAllocation& failure) {
  return fmt::format("out of memory on {}: asked for {}{}\n{}", failure.held.device.str(),
                     format_bytes(failure.requested), when_text(failure.when),
                     cause_lines(failure));
}

std::string failure_text(const State& state, const FailedAllocation& failure) {
  return brief_failure_text(failure) + lines_after_cause(failure) + virtual_gpu_line(state) +
         view_lines(state, failure.held) + usual_rows(failure.held, failure.counts);
}

std::string failure_scan_text(const FailedAllocation& failure) {
  return fmt::format("more on that failure on {}, from a scan of Python's objects\n{}{}",
                     failure.held.device.str(), cause_lines(failure), lines_after_cause(failure));
}

OutOfMemoryReport public_failure(const State& state, const FailedAllocation& failure) {
  return {.device = failure.held.device,
          .requested = failure.requested,
          .op = failure.op,
          .line = failure.line,
          .held = failure.held.bytes,
          .fragmentation = failure.cause.kind == Cause::Kind::kFragmentation,
          .text = failure_text(state, failure)};
}

}  // namespace opmem::report
