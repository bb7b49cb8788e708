// Single events, as far back as the trace holds them. These throw Error if a running profile has
// since reused that part of its file.
#pragma once

#include "query/details.h"

namespace opmem::report {

/// The part of a run that its trace no longer holds.
struct Dropped {
  std::int64_t calls = 0;
  std::int64_t events = 0;
  std::int64_t until = 0;  // Nanoseconds since the start.
};

Events events(const Report& report, std::optional<c10_mem::Device> device);

struct TimelineReader {
  /// `overlaps` if it does not nest with the other calls of its thread.
  std::function<void(const Event& call, bool overlaps)> on_call;
  /// A device's live bytes from this time on. Where the events are gone, each span's high.
  std::function<void(c10_mem::Device device, std::int64_t time, std::int64_t bytes)> on_level;
};
Dropped play_timeline(const Report& report, const TimelineReader& reader);

/// The stream and the pool of a segment and its blocks. All 0 where they are not known.
struct SegmentOwner {
  std::uint64_t stream = 0;
  std::pair<std::uint64_t, std::uint64_t> pool = {};
};

struct BlockAt {
  std::uint64_t address = 0;
  std::int64_t size = 0;
  std::int64_t requested = 0;
  bool pooled = false;
  /// Its op, then its frames. Blocks of one origin share it.
  std::shared_ptr<const SourceStack> stack;
  SegmentOwner owner = {};
};

/// A pool takes a range, or with a negative `change` gives it back.
struct SegmentEvent {
  std::uint64_t address = 0;
  std::int64_t change = 0;
  bool expandable = false;
  std::int64_t time = 0;
  SegmentOwner owner = {};
};

/// Each allocation and free of a block or a segment. Blocks that were live where the kept events
/// begin come first, so that the sum is the true level. For an older block that no figure counts,
/// only the free is reported.
void play_blocks(
    const Report& report, c10_mem::Device device,
    const std::function<void(const BlockAt&, bool is_allocation, std::int64_t time)>& visit,
    const std::function<void(const SegmentEvent&)>& visit_segment);

struct Segment {
  std::uint64_t address = 0;
  std::int64_t size = 0;
  std::vector<BlockAt> blocks;  // By address. With the older ones that no figure counts.
  bool expandable = false;
  SegmentOwner owner = {};
};

/// The pools' segments at the end, then one for each live block that lies in none of them.
void for_each_segment(const Report& report, c10_mem::Device device,
                      const std::function<void(const Segment&)>& visit);

}  // namespace opmem::report
