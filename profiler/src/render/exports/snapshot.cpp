// The pickle of PyTorch's memory_viz. That format knows only pools on numbered devices of one type,
// so the CPU appears as device 0, and a block in no known segment gets a segment of its own.
#include <map>

#include "query/timeline.h"
#include "render/exports/formats.h"
#include "render/exports/pickle_writer.h"

namespace opmem::exports {
namespace {

using c10_mem::Device;
using report::BlockAt;

class SnapshotWriter {
 public:
  SnapshotWriter(const Report& report, Output& output) : report_(report), out_(output) {}

  void write(const std::vector<Device>& devices, std::string_view virtual_gpu) {
    out_.begin_dict();
    if (!virtual_gpu.empty()) out_.entry("virtual_gpu", virtual_gpu);
    out_.entry("device_type", devices.front().type());  // For our own reader.
    out_.value("segments");
    out_.begin_list();
    for (const Device device : devices) {
      report::for_each_segment(report_, device,
                               [&](const report::Segment& each) { segment(device, each); });
    }

    out_.value("device_traces");
    out_.begin_list();
    for (int index = 0; index <= std::max(devices.back().index(), 0); ++index) {
      out_.begin_list();
      for (const Device device : devices) {
        if (std::max(device.index(), 0) != index) continue;
        report::play_blocks(report_, device, std::bind_front(&SnapshotWriter::change, this),
                            std::bind_front(&SnapshotWriter::change_segment, this));
      }
      out_.append();
    }
    out_.end_dict();
    out_.finish();
  }

 private:
  void segment(Device device, const report::Segment& segment) {
    const auto& [start, size, blocks, expandable, owner] = segment;
    std::int64_t active = 0;
    for (const BlockAt& held : blocks) active += held.size;
    out_.begin_dict();
    out_.entry("device", std::int64_t{std::max(device.index(), 0)});
    out_.entry("address", start);
    out_.entry("total_size", size);
    out_.entry("allocated_size", active);
    out_.entry("active_size", active);
    out_.entry("stream", owner.stream);
    out_.entry("segment_type", "large");
    out_.entry("segment_pool_id", owner.pool);
    out_.value("blocks");
    out_.begin_list();
    std::uint64_t next = start;  // The viewer needs blocks that tile the segment.
    const auto gap_up_to = [&](std::uint64_t end) {
      if (next < end)
        block({next, static_cast<std::int64_t>(end - next), 0, false, no_stack_}, "inactive");
    };
    for (const BlockAt& held : blocks) {
      gap_up_to(held.address);
      block(held, "active_allocated");
      next = held.address + held.size;
    }
    gap_up_to(start + size);
    out_.end_dict();
    out_.append();
  }

  void block(const BlockAt& held, std::string_view state) {
    out_.begin_dict();
    out_.entry("address", held.address);
    out_.entry("size", held.size);
    out_.entry("requested_size", held.requested);
    out_.entry("state", state);
    frames(held.stack);
    out_.end_dict();
    out_.append();
  }

  void trace_entry(std::string_view action, const BlockAt& held, std::int64_t time) {
    out_.begin_dict();
    out_.entry("action", action);
    out_.entry("addr", held.address);
    out_.entry("size", held.size);
    out_.entry("stream", held.owner.stream);
    out_.entry("pool_id", held.owner.pool);
    out_.entry("time_us", time / 1000);
    frames(held.stack);
    out_.end_dict();
    out_.append();
  }

  void change(const BlockAt& held, bool is_allocation, std::int64_t time) {
    if (is_allocation && !held.pooled) trace_entry("segment_alloc", held, time);
    trace_entry(is_allocation ? "alloc" : "free_requested", held, time);
    if (!is_allocation) trace_entry("free_completed", held, time);
    if (!is_allocation && !held.pooled) trace_entry("segment_free", held, time);
  }

  void change_segment(const report::SegmentEvent& event) {
    const char* const whole = event.change > 0 ? "segment_alloc" : "segment_free";
    const char* const part = event.change > 0 ? "segment_map" : "segment_unmap";
    trace_entry(event.expandable ? part : whole,
                {event.address, std::abs(event.change), 0, false, no_stack_, event.owner},
                event.time);
  }

  void frames(const std::shared_ptr<const report::SourceStack>& stack) {
    out_.value("frames");
    const auto [entry, added] = written_.try_emplace(stack, written_.size() + 1);
    if (!added) return out_.recall(entry->second);
    out_.begin_list();
    out_.remember(entry->second);
    for (const report::SourceFrame& frame : *stack) {
      out_.begin_dict();
      out_.entry("name", frame.function);
      out_.entry("filename", frame.file);
      out_.entry("line", frame.line);
      out_.end_dict();
      out_.append();
    }
  }

  const Report& report_;
  PickleWriter out_;
  std::shared_ptr<const report::SourceStack> no_stack_ = std::make_shared<report::SourceStack>();
  std::map<std::shared_ptr<const report::SourceStack>, std::uint32_t> written_;  // Each only once.
};

}  // namespace

void write_snapshot(const Job& job, Output& output) {
  SnapshotWriter(job.first(), output).write(job.devices_of_one_type(), job.virtual_gpu());
}

}  // namespace opmem::exports
