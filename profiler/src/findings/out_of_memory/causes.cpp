#include "findings/out_of_memory/causes.h"

#include "findings/out_of_memory/batch_need.h"
#include "findings/retainers/retainers.h"

namespace opmem::report {
namespace {

// A pool asks the device for a segment, which may be this much larger than the request.
constexpr std::int64_t kSegmentSlack = std::int64_t{40} << 20;

// What the pools could still take from the device.
std::int64_t allowed_free(const replay::Scarcity& known, const Reconciliation& lines) {
  if (known.forbidden == 0) return known.device_free;
  const std::int64_t allowed = known.device_total - known.forbidden - lines.reserved;
  return std::max<std::int64_t>(std::min(allowed, known.device_free), 0);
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
    return Cause{kind, bytes, unwanted, known.device_total, free, outside};
  };
  if (unwanted && would_make_room(unwanted->bytes)) return cause(kUnwanted, unwanted->bytes);
  if (free >= requested + kSegmentSlack) return cause(kLimit, free);
  if (outside > lines.reserved && would_make_room(outside)) return cause(kOutsideTorch, outside);
  if (would_make_room(known.in_other_pools)) return cause(kOtherPools, known.in_other_pools);
  if (would_make_room(lines.waiting)) return cause(kWaitingForStream, lines.waiting);

  constexpr std::int64_t kHealthyShare = 10;  // A healthy pool leaves up to a tenth unused.
  const std::int64_t in_use = failure.moment.ledger.pools_in_use;
  const std::int64_t room = in_use + usable + allowed_free(known, lines);
  if (in_use + requested > room || usable < std::min(requested, page_rounding(failure, room)))
    return cause(kLiveMemory, lines.cached);
  Cause gaps = cause(kSmallPieces, usable);
  gaps.room = room;
  gaps.need = batch_need(state, failure, usable >= lines.reserved / kHealthyShare);
  if (!gaps.need) return gaps;
  *gaps.need += page_rounding(failure, *gaps.need);
  if (*gaps.need <= room) gaps.kind = kFragmentation;
  return gaps;
}

}  // namespace opmem::report
