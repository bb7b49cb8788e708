#include "import/snapshot/pool_writer.h"

#include <utility>

#include "import/snapshot/allocator_layout.h"

namespace opmem::imports {

using trace::Extent;

PoolWriter::PoolWriter(ThreadWriter& out, c10_mem::Device device, DeviceHistory history)
    : out_(out), device_(device), history_(std::move(history)) {
  for (const Segment& segment : history_.older_segments) {
    const int flags = Extent::kListed | (segment.expandable ? Extent::kExpandable : 0);
    out_.write<trace::Kind::kSegment>(segment.address, out_.extent(segment.size, device_, flags));
    sums_.reserved += segment.size;
    private_free_ += segment.in_private_pool ? segment.size : 0;
  }
}

void PoolWriter::write(const Entry& entry, std::string_view label) {
  const Change& change = history_.changes[next_++];
  if (change.kind == Change::Kind::kAsListed) return write_listed(change, entry, label);
  write_block(change, entry);
}

void PoolWriter::write_block(const Change& change, const Entry& entry) {
  using enum Change::Kind;
  const auto [address, size, in_private_pool, may_be_larger] = history_.blocks[change.block];
  const Change::Kind kind = change.kind;
  const int used =
      kind == kOlder || kind == kAlloc ? 1 : (kind == kFree || kind == kFreeAndWait ? -1 : 0);
  const int waits = kind == kOlderWaiting || kind == kFreeAndWait ? 1 : (kind == kEndWait ? -1 : 0);
  sums_.in_use += used * size;
  slack_ += may_be_larger ? used * kMostUnsplit : 0;
  waiting_ += waits * size;
  private_free_ -= in_private_pool ? (used + waits) * size : 0;

  if (kind == kOlder) {
    const int flags = Extent::kListed | Extent::kPlaced;
    out_.write<trace::Kind::kFound>(address, out_.extent(size, device_, flags));
  }
  if (kind == kOlder || kind == kOlderWaiting) return;
  // A pool's totals come before the block that raises them, and after the one that lowers them.
  if (used < 0) out_.write<trace::Kind::kFree>(address, out_.extent(size, device_));
  write_totals();
  if (kind != kAlloc) return;
  const int flags =
      Extent::kPooled | (std::exchange(has_new_segment_, false) ? 0 : Extent::kReused);
  out_.write<trace::Kind::kAlloc>(address, out_.extent(size, device_, flags),
                                  std::min(entry.size, size));
}

void PoolWriter::write_listed(const Change& change, const Entry& entry, std::string_view label) {
  using enum Entry::Action;
  if (entry.action == kAnnotate) {
    const auto property = static_cast<int>(trace::Property::kName);
    const std::uint32_t name = out_.text(label);
    return out_.write<trace::Kind::kLabel>(entry.address, out_.extent(0, device_, property), name);
  }
  if (entry.action == kOutOfMemory) {
    const std::int64_t cached = sums_.reserved - sums_.in_use - waiting_;
    const std::int64_t elsewhere = change.in_private_pool ? cached - private_free_ : private_free_;
    out_.write<trace::Kind::kScarcity>(
        out_.extent(static_cast<std::int64_t>(entry.address), device_), 0,
        std::max<std::int64_t>(elsewhere, 0));
    return out_.write<trace::Kind::kOutOfMemory>(out_.extent(entry.size, device_));
  }
  const bool adds = entry.action == kSegmentAlloc || entry.action == kSegmentMap;
  const bool expandable = entry.action == kSegmentMap || entry.action == kSegmentUnmap;
  const int flags = (adds ? 0 : Extent::kReleased) | (expandable ? Extent::kExpandable : 0);
  out_.write<trace::Kind::kSegment>(entry.address, out_.extent(entry.size, device_, flags));
  const std::int64_t growth = adds ? entry.size : -entry.size;
  sums_.reserved += growth;
  private_free_ += change.in_private_pool ? growth : 0;
  has_new_segment_ = adds;
  write_totals();
}

void PoolWriter::list_totals() { write_totals(true); }

void PoolWriter::write_totals(bool listed) {
  most_in_use_ = std::max(most_in_use_, sums_.in_use);
  most_possible_ = std::max(most_possible_, sums_.in_use + slack_);
  out_.pool(device_, sums_);
  const std::pair parts(waiting_, std::max<std::int64_t>(private_free_, 0));
  if (std::exchange(written_parts_, parts) == parts && !listed) return;
  out_.write<trace::Kind::kPoolParts>(
      out_.extent(parts.first, device_, listed ? Extent::kListed : 0), parts.second);
}

}  // namespace opmem::imports
