// Pairs a torch.profiler trace's frees with their allocations, and finds what is older than it.
#pragma once

#include <map>

#include "import/torch_profiler/profiler_trace.h"
#include "import/trace_builder.h"

namespace opmem::imports {

class ProfilerBlocks {
 public:
  /// Call it for each event in order of time, before any is written. It gives the event an address
  /// if it has none, and a size of 0 if it is to be left out.
  void survey(MemoryEvent& event);

  void write_older(ThreadWriter& out);
  static void write(const MemoryEvent& event, ThreadWriter& out);
  void warn(ThreadWriter& out) const;

 private:
  struct DeviceBlocks {
    tsl::robin_map<std::uint64_t, bool, trace::Hash> is_live;  // By each address that was seen.
    std::map<std::int64_t, std::vector<std::uint64_t>> unaddressed;  // Live ones, by size.
    std::vector<std::pair<std::uint64_t, std::int64_t>> older;       // Those that are freed.
    std::optional<PoolSums> at_start;
    std::int64_t net = 0;  // Of the events so far.
    std::int64_t most_net = 0;
    std::int64_t most_counted = 0;  // By the allocator.
  };

  std::uint64_t make_up_address(DeviceBlocks& blocks, std::int64_t bytes);

  std::map<c10_mem::Device, DeviceBlocks> devices_;
  std::uint64_t made_up_ = 0;
  bool is_incomplete_ = false;
};

}  // namespace opmem::imports
