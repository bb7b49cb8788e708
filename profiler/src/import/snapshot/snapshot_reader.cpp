// A pickle has each dict before the key that says what it is, so dicts are known by their own keys.
#include <c10_mem/device.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>

#include "import/snapshot/snapshot.h"
#include "import/snapshot/snapshot_fields.h"

namespace opmem::imports {
namespace {

class SnapshotFolder final : public Folder {
 public:
  explicit SnapshotFolder(MemorySnapshot& snapshot) : out_(snapshot) {
    for (const std::string_view word : kSnapshotWords) out_.texts.intern(word);
  }

  Value fold_dict(std::span<const Value> items) override {
    Fields dict(items);
    if (dict.has("action")) return entry(dict);
    if (dict.has("filename")) return frame(dict);
    if (dict.has("total_size")) return segment(dict);
    if (dict.has("state") || dict.has("real_size")) return block(dict);
    if (dict.has("stage")) return annotation(dict);
    if (dict.has("max_split_size")) return settings(dict);
    if (dict.has("1")) return divisions(items);
    if (!dict.has("segments") && !dict.has("device_traces")) return folded(Shape::kNone);
    return add(Shape::kSnapshot, roots_,
               {dict["segments"], dict["device_traces"], dict["external_annotations"],
                dict.index("allocator_settings", Shape::kSettings), dict.text("device_type"),
                dict.text("virtual_gpu"), dict["host_segments"], dict["host_traces"]});
  }

  Value fold_list(std::span<const Value> items) override {
    if (items.empty()) return folded(Shape::kList, 0);
    if (items.size() == 2 && items[0].type == Value::Type::kInteger) {
      return folded(Shape::kPrivatePool, (items[0].number | items[1].number) != 0 ? 1 : 0);
    }
    const Shape shape = shape_of(items[0]);
    ids_.clear();
    for (const Value& item : items) {
      if (shape_of(item) == Shape::kLacking) return item;
      if (shape_of(item) == shape) ids_.push_back(static_cast<std::uint32_t>(item.number));
    }
    if (shape == Shape::kNone || ids_.size() != items.size()) return folded(Shape::kNone);
    if (shape == Shape::kFrame) return folded(Shape::kStack, out_.stacks.add(ids_));
    untaken_ += ids_.size();
    return add(Shape::kList, lists_, {shape, ids_});
  }

  void finish(const Value& whole) {
    // The first releases wrote only the list of segments.
    const bool is_list = shape_of(whole) == Shape::kList;
    if (is_list ? lists_[whole.number].shape != Shape::kSegment
                : shape_of(whole) != Shape::kSnapshot) {
      throw trace::FormatError(
          "it is not an opmem trace, and its pickle is no PyTorch memory snapshot: it has neither "
          "'segments' nor 'device_traces'");
    }
    const Root root = is_list ? Root{.segments = whole} : roots_[whole.number];
    std::size_t index = 0;
    for (const std::uint32_t list : take(root.traces, Shape::kList, "device_traces")) {
      device(index++).trace = take(folded(Shape::kList, list), Shape::kEntry, "device_traces");
    }
    for (const std::uint32_t id : take(root.segments, Shape::kSegment, "segments")) {
      add_segment(segments_[id], device(segments_[id].device));
    }
    add_host(root);
    for (const auto id : take(root.annotations, Shape::kAnnotation, "external_annotations")) {
      out_.annotations.push_back(annotations_[id]);
    }
    out_.settings = settings_[root.settings];
    out_.device_type = out_.texts[root.device_type];
    out_.virtual_gpu = out_.texts[root.virtual_gpu];
  }

 private:
  struct List {
    Shape shape = Shape::kNone;
    std::vector<std::uint32_t> ids = {};
  };
  struct ListedSegment {
    Segment segment;
    std::size_t device;
    Value blocks;
  };
  struct Root {
    Value segments = {};
    Value traces = {};
    Value annotations = {};
    std::uint32_t settings = 0;
    TextId device_type = 0;
    TextId virtual_gpu = 0;
    Value host_segments = {};
    Value host_trace = {};
  };

  template <class Table>
  static Value add(Shape shape, Table& table, typename Table::value_type item) {
    table.push_back(std::move(item));
    return folded(shape, table.size() - 1);
  }

  Value entry(Fields& dict) {
    using enum Entry::Action;
    const TextId word = dict.text("action");
    auto action = word <= Word("annotate").id ? static_cast<Entry::Action>(word) : kOther;
    if (word == Word("free").id) action = kFreeCompleted;
    Entry entry{.time = dict.number("time_us"),
                .stack = dict.index("frames", Shape::kStack),
                .label = dict.text("user_metadata"),
                .action = action,
                .in_private_pool = dict.index("pool_id", Shape::kPrivatePool) != 0};
    if (action != kOther) {
      entry.address = action == kOutOfMemory ? dict.number("device_free") : dict.needed("addr");
      if (action != kAnnotate) entry.size = dict.size("size");
    }
    return dict.unless_lacking(add(Shape::kEntry, out_.entries, entry));
  }

  Value frame(const Fields& dict) {
    const auto line = static_cast<std::uint32_t>(std::max<std::int64_t>(dict.number("line"), 0));
    return folded(Shape::kFrame, out_.stacks.add_frame(
                                     {dict.text("filename"), dict.text("name"), line}, out_.texts));
  }

  Value segment(Fields& dict) {
    const Segment segment{static_cast<std::uint64_t>(dict.needed("address")),
                          dict.size("total_size"), dict.number("is_expandable") != 0,
                          dict.index("segment_pool_id", Shape::kPrivatePool) != 0,
                          dict.index("frames", Shape::kStack) != 0};
    const auto device = static_cast<std::size_t>(dict.number("device"));
    return dict.unless_lacking(add(Shape::kSegment, segments_, {segment, device, dict["blocks"]}));
  }

  // An old file has the request and the frames in a list of their own, the block's `history`.
  Value block(Fields& dict) {
    using enum FinalBlock::State;
    FinalBlock block{.stack = dict.index("frames", Shape::kStack)};
    block.size = dict.has("state") ? dict.size("size") : dict.size("real_size");
    block.requested = dict.number("requested_size", block.size);
    const List& history = lists_[dict.index("history", Shape::kList)];
    if (history.shape == Shape::kBlock) {
      block.requested = blocks_[history.ids.front()].size;
      block.stack = blocks_[history.ids.front()].stack;
    }
    block.requested = std::clamp<std::int64_t>(block.requested, 0, block.size);
    block.state = dict.text("state") == Word("active_allocated").id ? kAllocated : kWaiting;
    if (dict.text("state") == Word("inactive").id) block.state = kFree;
    block.address = dict.number("address");
    return dict.unless_lacking(add(Shape::kBlock, blocks_, block));
  }

  Value annotation(const Fields& dict) {
    return add(Shape::kAnnotation, annotations_,
               {dict.number("time_us"), dict.text("name"), dict.text("stage") == Word("START").id});
  }

  Value settings(const Fields& dict) {
    AllocatorSettings settings =
        settings_[dict.index("roundup_power2_divisions", Shape::kDivisions)];
    settings.max_split_size = dict.number("max_split_size", -1);
    settings.expandable = dict.number("expandable_segments") != 0;
    return add(Shape::kSettings, settings_, settings);
  }

  // The keys are sizes in MiB, as texts.
  Value divisions(std::span<const Value> items) {
    AllocatorSettings settings;
    if (items.size() != 2 * settings.divisions.size()) return folded(Shape::kNone);
    for (std::size_t i = 0; i < items.size(); i += 2) {
      if (items[i].type != Value::Type::kText) continue;
      const std::string_view key = out_.texts[items[i].number];
      std::uint16_t size = 0;
      std::from_chars(key.data(), key.data() + key.size(), size);
      if (size != 0) settings.divisions[std::countr_zero(size)] = items[i + 1].number;
    }
    return add(Shape::kDivisions, settings_, settings);
  }

  const std::vector<std::uint32_t>& take(const Value& value, Shape shape, std::string_view key) {
    if (shape_of(value) == Shape::kLacking) {
      throw trace::FormatError(
          fmt::format("an item of its '{}' has no valid '{}'", key, out_.texts[value.number]));
    }
    const bool is_list = shape_of(value) == Shape::kList;
    if (!is_list && value.type <= Value::Type::kOther) return lists_[0].ids;
    if (!is_list || (value.number != 0 && lists_[value.number].shape != shape)) {
      throw trace::FormatError(fmt::format("its '{}' is not what PyTorch writes there", key));
    }
    // A small pickle can refer to one long list many times.
    const std::vector<std::uint32_t>& ids = lists_[value.number].ids;
    if (ids.size() > untaken_) {
      throw trace::FormatError(fmt::format("its '{}' has one list in several places", key));
    }
    untaken_ -= ids.size();
    return ids;
  }

  DeviceDump& device(std::size_t index) {
    if (index >= c10_mem::Device::kMaxCudaDevices) {
      throw trace::FormatError("a device's index is not between 0 and 254");
    }
    out_.devices.resize(std::max(out_.devices.size(), index + 1));
    return out_.devices[index];
  }

  void add_host(const Root& root) {
    DeviceDump& host = out_.devices.emplace_back();
    host.is_host = true;
    host.trace = take(root.host_trace, Shape::kEntry, "host_traces");
    for (const std::uint32_t id : take(root.host_segments, Shape::kSegment, "host_segments"))
      add_segment(segments_[id], host);
    if (host.trace.empty() && host.segments.empty()) out_.devices.pop_back();
  }

  void add_segment(const ListedSegment& listed, DeviceDump& dump) {
    dump.segments.push_back(listed.segment);
    std::uint64_t next = listed.segment.address;  // Old files give no block an address.
    for (const std::uint32_t id : take(listed.blocks, Shape::kBlock, "segments")) {
      FinalBlock block = blocks_[id];
      if (block.address == 0) block.address = next;
      next = block.address + block.size;
      if (block.state != FinalBlock::State::kFree) dump.blocks.push_back(block);
    }
  }

  MemorySnapshot& out_;
  std::vector<std::uint32_t> ids_;
  std::deque<List> lists_{1};  // The first is the empty list.
  std::size_t untaken_ = 0;    // Of their items.
  std::deque<FinalBlock> blocks_;
  std::deque<ListedSegment> segments_;
  std::deque<Annotation> annotations_;
  std::deque<AllocatorSettings> settings_{1};  // The first has the defaults.
  std::deque<Root> roots_;
};

}  // namespace

MemorySnapshot read_snapshot(Input& input) {
  MemorySnapshot snapshot;
  SnapshotFolder folder(snapshot);
  folder.finish(read_pickle(input, snapshot.texts, folder));
  return snapshot;
}

}  // namespace opmem::imports
