#include "findings/out_of_memory/causes.h"

#include <fmt/core.h>

#include "findings/growth/growing_sites.h"
#include "query/reconciliation.h"
#include "render/text/retainer_text.h"
#include "render/text/view_text.h"
#include "strings/strings.h"

namespace opmem::report {
namespace {

// A pool asks the device for a segment, which may be this much larger than the request.
constexpr std::int64_t kSegmentSlack = std::int64_t{40} << 20;

c10_mem::Device device_of(const State& state, const replay::analyses::Failure& failure) {
  return state.dictionary().device(state.process.origins[failure.moment.origin].device);
}

// A healthy pool leaves up to a tenth unused.
bool wastes_much(std::int64_t usable, const Reconciliation& lines) {
  return usable >= lines.reserved / 10;
}

// A request that would fit in the free pieces together shows only that the job would have got one
// allocation further. This says whether all of its tensors would fit.
bool would_fit_unfragmented(const State& state, const replay::analyses::Failure& failure,
                            const Reconciliation& lines, std::int64_t usable) {
  const replay::Moment& moment = failure.moment;
  const replay::Origin& origin = state.process.origins[moment.origin];
  const c10_mem::Device device = device_of(state, failure);
  const bool has_large_gaps = wastes_much(usable, lines);
  const bool has_held_as_much =
      DeviceState(state, device).peak_bytes() >= lines.allocated + failure.requested;
  const bool is_training = state.process.has_passes && moment.ticket >= state.process.setup_end &&
                           moment.pass != adapter::Pass::kInference;
  // The second step is the first with the optimizer's state, so only it shows what the job needs.
  if (moment.step >= 2)
    return has_large_gaps || (has_held_as_much && growing_sites(state, device).empty());
  if (!is_training) return has_large_gaps;
  // It may be a loop of forward passes, with no step to come.
  const bool is_forward = state.tree().nodes[origin.node].phase == replay::Phase::kForward;
  return has_large_gaps && has_held_as_much && is_forward && moment.step == 0;
}

std::string live_memory(std::int64_t requested, const Reconciliation& lines) {
  const std::int64_t held = lines.allocated + lines.unseen;
  std::string cause = fmt::format("live memory: {} is held", format_bytes(held));
  if (lines.cached > 0) cause += fmt::format(", and only {} is cached", format_bytes(lines.cached));
  if (requested > held) cause += "; the request itself is larger";
  return cause;
}

/// Memory that the program had no more use for at a failure: garbage, or a traceback's.
struct Unwanted {
  std::int64_t bytes = 0;
  std::string label;
  std::string text;
  std::uint64_t walk = 0;
};

std::optional<Unwanted> unwanted_at(const State& state, const replay::analyses::Failure& failure,
                                    const Reconciliation& lines) {
  constexpr std::int64_t kSmallestShare = 10;
  const auto& known = state.analyses.retainers.failures;
  const auto at = std::find_if(known.begin(), known.end(), [&](const auto& each) {
    return each.ticket == failure.moment.ticket;
  });
  if (at == known.end() || at->shares.empty()) return {};
  const auto& largest = at->shares.front();
  const int is_garbage = largest.flags & adapter::kFromGarbage;
  Unwanted unwanted{
      .label = is_garbage != 0 ? "garbage" : "traceback", .text = {}, .walk = at->walk};
  for (const auto& share : at->shares) {
    if ((share.flags & adapter::kFromGarbage) == is_garbage) unwanted.bytes += share.bytes;
  }
  if (unwanted.bytes < lines.allocated / kSmallestShare) return {};
  Retention holder = retention_of(state, largest.path);
  holder.flags = largest.flags;
  put_in_words(holder, state);
  unwanted.text =
      fmt::format("{} is held by {}{}\n{}", format_bytes(unwanted.bytes),
                  clip(holder.path.substr(is_garbage != 0 ? holder.path.find(' ') + 1 : 0), 200),
                  unwanted.bytes == largest.bytes ? "" : " and the like",
                  labelled("", holder.why + ": " + holder.remedy));
  unwanted.text.pop_back();
  return unwanted;
}

}  // namespace

Cause cause_of(const State& state, const replay::analyses::Failure& failure,
               const Reconciliation& lines) {
  const replay::Scarcity known = failure.scarcity.value_or(replay::Scarcity{});
  const std::int64_t requested = failure.requested;
  const std::int64_t free = known.device_free;
  const std::int64_t outside =
      std::max<std::int64_t>(known.device_total - free - lines.reserved, 0);
  const std::int64_t usable = lines.cached - lines.waiting - known.in_other_pools;
  // What the device has free may be too little for a segment, however small the request.
  const auto would_make_room = [&](std::int64_t bytes) {
    return bytes > 0 && bytes >= usable && bytes + usable + free >= requested;
  };

  std::optional<Unwanted> unwanted = unwanted_at(state, failure, lines);

  Cause cause;
  if (unwanted && would_make_room(unwanted->bytes)) {
    cause.text = unwanted->label + ": " + unwanted->text;
    unwanted.reset();
  } else if (free >= requested + kSegmentSlack) {
    cause.text = fmt::format("a limit: the device has {} free, which the allocator may not take",
                             format_bytes(free));
  } else if (outside > lines.reserved && would_make_room(outside)) {
    cause.text = fmt::format(
        "memory outside torch: {} is held by other processes, other libraries or the CUDA context",
        format_bytes(outside));
  } else if (would_make_room(known.in_other_pools)) {
    cause.text = fmt::format(
        "a CUDA graph's pool, or a MemPool: {} is free in other pools than the request's, which "
        "do not share",
        format_bytes(known.in_other_pools));
  } else if (would_make_room(lines.waiting)) {
    cause.text = fmt::format("waiting for a stream: {} is freed, but a stream may still use it",
                             format_bytes(lines.waiting));
  } else if (usable >= requested && would_fit_unfragmented(state, failure, lines, usable)) {
    cause.is_fragmentation = true;
    cause.text =
        fmt::format("fragmentation: the pool has {} free, but no usable piece is large enough",
                    format_bytes(usable));
  } else if (usable >= requested) {
    cause.text = fmt::format(
        "live memory{}: {} is held, and the pool's free {} is in smaller pieces\n"
        "         joining those would serve this request, but the job may need more after it{}",
        wastes_much(usable, lines) ? ", or gaps in the pool" : "",
        format_bytes(lines.allocated + lines.unseen), format_bytes(usable),
        device_of(state, failure).is_cuda() ? ": `opmem fit` tells" : "");
  } else {
    cause.text = live_memory(requested, lines);
  }
  cause.text = labelled("cause", cause.text);
  if (unwanted) cause.text += labelled("also", unwanted->label + ": " + unwanted->text);
  if (known.device_total == 0) return cause;
  cause.text +=
      labelled("device", fmt::format("{} = reserved {} + outside torch {} + free {}",
                                     format_bytes(known.device_total), format_bytes(lines.reserved),
                                     format_bytes(outside), format_bytes(free)));
  return cause;
}

std::string cause_found_by_walk(const State& state) {
  if (state.analyses.failures.kept.empty()) return "";
  const replay::analyses::Failure& failure = state.analyses.failures.kept.back();
  const c10_mem::Device device = device_of(state, failure);
  const Reconciliation lines = reconcile({state, device}, failure.moment.ledger);
  const std::optional<Unwanted> unwanted = unwanted_at(state, failure, lines);
  if (!unwanted || unwanted->walk != state.analyses.retainers.last.ticket) return "";
  return fmt::format("more on that failure on {}, from a walk of Python's objects\n{}",
                     device.str(), cause_of(state, failure, lines).text);
}

}  // namespace opmem::report
