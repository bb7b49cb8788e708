// The pickle of PyTorch's memory_viz. That format knows only CUDA devices and pools, so the CPU
// appears as device 0, and a block in no known segment gets a segment of its own.
#include "export/formats.h"
#include "export/pickle_writer.h"
#include "report/timeline.h"
#include "report/views.h"

namespace opmem::exports {
namespace {

using c10_mem::Device;
using replay::Id;
using replay::PlacedBlock;
using replay::State;

class SnapshotWriter final : public replay::Observer {
 public:
  SnapshotWriter(const ReportData& data, Output& output) : data_(data), out_(output) {}

  void write(const std::vector<Device>& devices) {
    out_.begin_dict();
    out_.value("segments");
    out_.begin_list();
    for (const Device device : devices) segments(device);

    out_.value("device_traces");
    out_.begin_list();
    for (int index = 0; index <= std::max(devices.back().index(), 0); ++index) {
      out_.begin_list();
      for (const Device device : devices) {
        if (std::max(device.index(), 0) == index) events(device);
      }
      out_.append();
    }
    out_.end_dict();
    out_.finish();
  }

 private:
  void segments(Device device) {
    const replay::DeviceState& held = report::state_of(data_.state, device);
    // What is left of a heap block may begin where a tensor does.
    std::multimap<std::uint64_t, const replay::Block*> loose;
    for (const auto& [key, block] : held.blocks) loose.emplace(key.address, &block);
    for (const auto& [start, size] : held.segments) {
      std::vector<PlacedBlock> inside;
      for (auto it = loose.lower_bound(start);
           it != loose.end() && it->first + it->second->size <= start + size;
           it = loose.erase(it)) {
        inside.push_back({it->first, *it->second});
      }
      segment(device, start, size, inside);
    }
    for (const auto& [address, block] : loose)
      segment(device, address, block->size, {{address, *block}});
  }

  void segment(Device device, std::uint64_t start, std::int64_t size,
               const std::vector<PlacedBlock>& blocks) {
    std::int64_t active = 0;
    for (const PlacedBlock& placed : blocks) active += placed.block.size;
    out_.begin_dict();
    out_.entry("device", std::int64_t{std::max(device.index(), 0)});
    out_.entry("address", start);
    out_.entry("total_size", size);
    out_.entry("allocated_size", active);
    out_.entry("active_size", active);
    out_.entry("stream", std::int64_t{0});
    out_.entry("segment_type", "large");
    out_.value("segment_pool_id");
    out_.begin_list();
    for (int i = 0; i < 2; ++i) {
      out_.value(std::int64_t{0});
      out_.append();
    }
    out_.value("blocks");
    out_.begin_list();
    std::uint64_t next = start;  // The viewer needs blocks that tile the segment.
    for (const auto& [address, held] : blocks) {
      if (address > next) block(next, static_cast<std::int64_t>(address - next), nullptr);
      block(address, held.size, &held);
      next = address + held.size;
    }
    if (next < start + size) block(next, static_cast<std::int64_t>(start + size - next), nullptr);
    out_.end_dict();
    out_.append();
  }

  void block(std::uint64_t address, std::int64_t size, const replay::Block* held) {
    out_.begin_dict();
    out_.entry("address", address);
    out_.entry("size", size);
    out_.entry("requested_size", held != nullptr ? held->requested : 0);
    out_.entry("state", held != nullptr ? "active_allocated" : "inactive");
    frames(data_.state, held != nullptr ? held->origin : 0);
    out_.end_dict();
    out_.append();
  }

  // Begins with the blocks that are live where the retained events begin, so that the events alone
  // give the true height. Blocks older than the profile are live from there too, but a replay finds
  // them later: so one pass collects them, and a second writes.
  void events(Device device) {
    device_ = device;
    older_.clear();
    collecting_ = true;
    if (report::state_of(data_.state, device).found != 0) report::Timeline(data_).play(*this);
    collecting_ = false;

    report::Timeline timeline(data_);
    const State& start = timeline.start();
    for (const auto& [key, held] : report::state_of(start, device).blocks) {
      if (!held.is_preexisting()) on_block(start, device, {key.address, held}, true, start.time);
    }
    for (const auto& [key, held] : report::state_of(data_.state, device).blocks) {
      if (held.is_preexisting()) older_.push_back({key.address, held});
    }
    for (const PlacedBlock& placed : older_)
      on_block(data_.state, device, placed, true, start.time);
    timeline.play(*this);
  }

  void on_block(const State& state, Device device, const PlacedBlock& placed, bool allocated,
                std::int64_t time) override {
    if (device != device_) return;
    if (collecting_) {
      if (placed.block.is_preexisting()) older_.push_back(placed);
      return;
    }
    const auto event = [&](std::string_view action) {
      out_.begin_dict();
      out_.entry("action", action);
      out_.entry("addr", placed.address);
      out_.entry("size", placed.block.size);
      out_.entry("stream", std::int64_t{0});
      out_.entry("time_us", time / 1000);
      frames(state, placed.block.origin);
      out_.end_dict();
      out_.append();
    };
    const bool own_segment = !placed.block.pooled;
    if (allocated && own_segment) event("segment_alloc");
    event(allocated ? "alloc" : "free_requested");
    if (!allocated) event("free_completed");
    if (!allocated && own_segment) event("segment_free");
  }

  void frames(const State& state, Id origin_id) {
    out_.value("frames");
    const auto [entry, added] = frame_lists_.try_emplace(origin_id, last_list_ + 1);
    if (!added) return out_.recall(entry->second);
    out_.begin_list();
    out_.remember(++last_list_);

    const auto frame = [&](std::string_view name, std::string_view file, std::int64_t line) {
      out_.begin_dict();
      out_.entry("name", name);
      out_.entry("filename", file);
      out_.entry("line", line);
      out_.end_dict();
      out_.append();
    };
    const replay::Origin& origin = state.origins[origin_id];
    const replay::Dictionary& names = state.dictionary;
    if (origin.node != 0) frame(report::op_of(state, origin), "op", 0);
    for (const Id id : report::frames_of(state, origin.node, origin.place.stack)) {
      const replay::Frame& source = names.frames[id];
      frame(names.texts[source.function], names.texts[source.file], source.line);
    }
  }

  const ReportData& data_;
  PickleWriter out_;
  Device device_;
  bool collecting_ = false;
  std::vector<PlacedBlock> older_;
  std::map<Id, std::uint32_t> frame_lists_;  // Each origin's list is written once.
  std::uint32_t last_list_ = 0;
};

}  // namespace

void write_snapshot(const Job& job, Output& output) {
  std::vector<Device> devices = report::devices(job.first().state);
  if (devices.size() > 1) devices.erase(devices.begin());
  if (job.options.device) devices = {*job.options.device};
  SnapshotWriter(job.first(), output).write(devices);
}

}  // namespace opmem::exports
