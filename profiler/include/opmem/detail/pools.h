// What an adapter knows of a framework's pool beyond its totals. Private.
#pragma once

#include <opmem/detail/adapter.h>

#include <utility>

namespace opmem::adapter {

/// A block that the pool lists as live. With `with_modules` it counts from the profile's start.
/// Without, only the snapshot export shows it.
OPMEM_API void list_block(const Storage& block) noexcept;

struct Segment {
  Storage range;
  bool released = false;
  bool expandable = false;  ///< Merges with adjacent expandable segments, and can shrink.
  bool listed = false;      ///< The segment existed before the profile.
  std::uint64_t stream = 0;
  std::pair<std::uint64_t, std::uint64_t> pool = {};  ///< PyTorch's id for a private pool.
};
OPMEM_API void report_segment(const Segment& segment) noexcept;

/// The cached bytes on a device that are not available to every request.
struct PoolParts {
  std::size_t waiting = 0;
  std::size_t in_private_pools = 0;

  bool operator==(const PoolParts&) const = default;
};
/// `listed`: the totals just reported come from querying the pool, and not from an event.
OPMEM_API void report_pool_parts(c10_mem::Device device, PoolParts parts, bool listed) noexcept;

/// The device's free memory at a failed allocation, which this thread is about to report.
struct Scarcity {
  std::size_t device_free = 0;
  std::size_t device_total = 0;    ///< 0 if unknown.
  std::size_t in_other_pools = 0;  ///< Free in pools that this request may not draw on.
  std::size_t forbidden = 0;       ///< The part of the total that a limit keeps from the pools.
};
OPMEM_API void report_scarcity(c10_mem::Device device, const Scarcity& scarcity) noexcept;

}  // namespace opmem::adapter
