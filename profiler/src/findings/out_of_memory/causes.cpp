#include "findings/out_of_memory/causes.h"

#include "findings/growth/growing_sites.h"
#include "findings/retainers/retainers.h"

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
  Unwanted unwanted{.is_garbage = is_garbage != 0, .scan = at->walk};
  for (const auto& share : at->shares) {
    if ((share.flags & adapter::kFromGarbage) == is_garbage) unwanted.bytes += share.bytes;
  }
  if (unwanted.bytes < lines.allocated / kSmallestShare) return {};
  unwanted.largest = retainer_of(state, largest.path, largest.flags);
  unwanted.has_other_paths = unwanted.bytes != largest.bytes;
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

  using enum Cause::Kind;
  const std::optional<Unwanted> unwanted = unwanted_at(state, failure, lines);
  const auto cause = [&](Cause::Kind kind, std::int64_t bytes) {
    return Cause{kind, bytes,  wastes_much(usable, lines), unwanted, known.device_total,
                 free, outside};
  };
  if (unwanted && would_make_room(unwanted->bytes)) return cause(kUnwanted, unwanted->bytes);
  if (free >= requested + kSegmentSlack) return cause(kLimit, free);
  if (outside > lines.reserved && would_make_room(outside)) return cause(kOutsideTorch, outside);
  if (would_make_room(known.in_other_pools)) return cause(kOtherPools, known.in_other_pools);
  if (would_make_room(lines.waiting)) return cause(kWaitingForStream, lines.waiting);
  if (usable < requested) return cause(kLiveMemory, lines.cached);
  return cause(
      would_fit_unfragmented(state, failure, lines, usable) ? kFragmentation : kSmallPieces,
      usable);
}

}  // namespace opmem::report
