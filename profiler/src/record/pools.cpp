#include <opmem/detail/pools.h>

#include "record/fan_out.h"

namespace opmem {
namespace {

template <class Write>
void for_each_memory_log(Write write) noexcept {
  if (!is_recording()) return;
  record::for_each_log([&](record::Log& log) {
    if (log.options().profile_memory) write(log);
  });
}

}  // namespace

void adapter::list_block(const Storage& block) noexcept {
  for_each_memory_log([&](record::Log& log) {
    // In a one-thread profile, other threads' blocks would look preexisting.
    if (log.options().threads != Threads::kAll) return;
    const auto address = reinterpret_cast<std::uintptr_t>(block.address);
    const trace::Word extent = log.extent(block.size, block.device, trace::Extent::kListed);
    log.recording().described_blocks.forget(block.address);
    if (log.options().with_modules) return log.write<trace::Kind::kFound>(address, extent);
    log.write<trace::Kind::kUncounted>(address, extent);
  });
}

void adapter::report_segment(const Segment& segment) noexcept {
  using trace::Extent;
  const int flags = (segment.released ? Extent::kReleased : 0) |
                    (segment.expandable ? Extent::kExpandable : 0) |
                    (segment.listed ? Extent::kListed : 0);
  for_each_memory_log([&](record::Log& log) {
    log.write<trace::Kind::kSegment>(reinterpret_cast<std::uintptr_t>(segment.range.address),
                                     log.extent(segment.range.size, segment.range.device, flags),
                                     segment.stream, segment.pool.first, segment.pool.second);
  });
}

void adapter::report_pool_parts(c10_mem::Device device, PoolParts parts, bool listed) noexcept {
  for_each_memory_log([&](record::Log& log) {
    log.write<trace::Kind::kPoolParts>(
        log.extent(parts.waiting, device, listed ? trace::Extent::kListed : 0),
        parts.in_private_pools);
  });
}

void adapter::report_scarcity(c10_mem::Device device, const Scarcity& scarcity) noexcept {
  for_each_memory_log([&](record::Log& log) {
    if (!log.is_profiled()) return;
    log.write<trace::Kind::kScarcity>(log.extent(scarcity.device_free, device),
                                      scarcity.device_total, scarcity.in_other_pools,
                                      scarcity.forbidden);
  });
}

}  // namespace opmem
