#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "import/parse/json_walk.h"
#include "import/torch_profiler/profiler_trace.h"
#include "trace/definition.h"

namespace opmem::imports {
namespace {

// By c10::DeviceType.
std::optional<c10_mem::Device> device_numbered(std::int64_t type, std::int64_t index) {
  static const std::map<std::int64_t, std::string_view> types = {
      {1, "cuda"}, {6, "hip"},  {8, "maia"}, {9, "xla"},   {12, "xpu"},
      {13, "mps"}, {15, "hpu"}, {18, "ipu"}, {19, "mtia"}, {20, "privateuse1"}};
  if (type == 0) return c10_mem::kCPU;
  const auto found = types.find(type);
  if (found == types.end() || index >= c10_mem::Device::kMaxCudaDevices) return std::nullopt;
  return c10_mem::Device(found->second, static_cast<int>(std::max<std::int64_t>(index, 0)));
}

std::int64_t nanoseconds(const JsonScalar& microseconds) {
  return microseconds.whole.value_or(0) * 1000 + std::llround(microseconds.fraction * 1000);
}

// Older releases write some ids as texts.
std::int64_t id_in(const JsonScalar& value) {
  std::int64_t id = value.whole.value_or(0);
  if (value.text) std::from_chars(value.text->data(), value.text->data() + value.text->size(), id);
  return id;
}

class ProfilerReader final : public JsonReader {
 public:
  explicit ProfilerReader(ProfilerTrace& traced) : out_(traced) {}

  void on_scalar(Path path, const JsonScalar& value) override {
    if (const auto inside = in_event(path)) {
      if (inside->size() == 1) field(inside->front(), value);
      if (inside->size() == 2 && inside->front() == "args") argument(inside->back(), value);
      if (is_in_shapes(*inside, 4) && !shapes_.empty()) add_extent(value.whole.value_or(0));
    } else if (path.size() == 2 && path[0] == "distributedInfo" && path[1] == "rank") {
      out_.rank = value.whole;
    } else if (path.size() == 1 && path[0] == "host_name") {
      out_.host = value.text.value_or("");
    }
  }

  void on_begin(Path path) override {
    const auto inside = in_event(path);
    is_snapshot_ |= path.size() == 1 && path[0] == "device_traces";
    if (!inside || !is_in_shapes(*inside, 3)) return;
    rank_at_ = shapes_.size();
    shapes_.push_back(0);
  }

  void on_end(Path path) override {
    if (const auto inside = in_event(path); !inside || !inside->empty()) return;
    if (event_.is_span) {
      add_span();
    } else if (name_ == "[memory]" || name_ == "[OutOfMemory]") {
      add_memory();
    }
    event_ = {};
    name_.clear();
    category_.clear();
    shapes_.clear();
  }

  void finish() {
    if (!process_ && is_snapshot_) {
      throw trace::FormatError(
          "it is a memory snapshot that was saved as JSON: give the pickle, or save it with "
          "pickle.dump");
    }
    if (!process_) {
      throw trace::FormatError(
          "it is not an opmem trace, and its JSON has no memory events of torch.profiler: record "
          "them with profile_memory=True");
    }
    out_.process = *process_;
    for (auto& [key, thread] : threads_) {
      if (key.first == *process_) out_.threads.push_back(std::move(thread));
    }
  }

 private:
  struct Event {
    bool is_span = false;
    std::int64_t process = 0;
    std::int64_t thread = 0;
    std::optional<std::int64_t> time;
    std::int64_t duration = 0;
    std::optional<std::int64_t> bytes;
    std::optional<std::int64_t> device_type;
    std::int64_t device_index = 0;
    Span span;
    MemoryEvent memory;
  };

  // The path from an event on. The list of events may also be the whole file.
  static std::optional<Path> in_event(Path path) {
    if (!path.empty() && path[0].empty()) return path.subspan(1);
    if (path.size() >= 2 && path[0] == std::string_view("traceEvents")) return path.subspan(2);
    return std::nullopt;
  }
  static bool is_in_shapes(Path inside, std::size_t depth) {
    return inside.size() == depth && (inside[1] == "Input Dims" || inside[1] == "Input dims");
  }

  void add_extent(std::int64_t extent) {
    ++shapes_[rank_at_];
    shapes_.push_back(extent);
  }

  void field(std::string_view key, const JsonScalar& value) {
    if (key == "ph") event_.is_span = value.text == "X";
    if (key == "cat") category_ = value.text.value_or("");
    if (key == "name") name_ = value.text.value_or("");
    if (key == "pid") event_.process = id_in(value);
    if (key == "tid") event_.thread = id_in(value);
    if (key == "ts" && value.whole) event_.time = nanoseconds(value);
    if (key == "dur") event_.duration = nanoseconds(value);
  }

  void argument(std::string_view key, const JsonScalar& value) {
    if (!value.whole) return;
    const std::int64_t number = *value.whole;
    if (key == "Bytes") event_.bytes = number;
    if (key == "Addr") event_.memory.address = number;
    if (key == "Device Type") event_.device_type = number;
    if (key == "Device Id") event_.device_index = number;
    if (key == "Total Allocated") event_.memory.in_use = number;
    if (key == "Total Reserved") event_.memory.reserved = number;
    if (key == "Sequence number") event_.span.node = number;
    if (key == "Fwd thread id") event_.span.node_maker = static_cast<std::int32_t>(number);
  }

  TracedThread& thread() {
    constexpr std::size_t kMaxEvents = std::size_t{1} << 27;
    if (++events_ > kMaxEvents) {
      throw trace::FormatError(
          fmt::format("it has more than {} ops and memory events", kMaxEvents));
    }
    TracedThread& found = threads_[{event_.process, event_.thread}];
    found.id = event_.thread;
    return found;
  }

  void add_memory() {
    constexpr auto kMostBytes = static_cast<std::int64_t>(trace::Extent::kMaxSize / 2);
    MemoryEvent& memory = event_.memory;
    memory.failed = name_ != "[memory]";
    memory.bytes = event_.bytes.value_or(0);
    if (memory.failed) memory.bytes = std::clamp<std::int64_t>(memory.bytes, 0, kMostBytes);
    const bool has_size = event_.bytes && memory.bytes <= kMostBytes && memory.bytes >= -kMostBytes;
    if (!event_.time || !has_size || !event_.device_type) {
      throw trace::FormatError(
          fmt::format("a memory event has no valid '{}'",
                      !event_.time ? "ts" : (has_size ? "Device Type" : "Bytes")));
    }
    if (process_.value_or(event_.process) != event_.process) {
      throw trace::FormatError(
          "it has the memory events of several processes: give each one's own file");
    }
    process_ = event_.process;
    const auto device = device_numbered(*event_.device_type, event_.device_index);
    out_.has_unknown_device |= !device;
    if (!device || memory.bytes == 0) return;
    memory.time = *event_.time;
    memory.device = *device;
    thread().memory.push_back(memory);
  }

  void add_span() {
    const bool is_function = category_ == "python_function";
    // Older releases have one category for ops and the user's ranges.
    const bool is_mixed = category_ == "Operator";
    if (!is_function && !is_mixed && category_ != "cpu_op" && category_ != "user_annotation")
      return;
    if (!event_.time || (is_function && name_.starts_with("<built-in"))) return;
    Span& span = event_.span;
    span.start = *event_.time;
    span.end = std::max(span.start, span.start + event_.duration);
    span.name = out_.texts.intern(name_);
    span.is_users = category_ == "user_annotation" ||
                    (is_mixed && span.node < 0 && name_.find("::") == std::string::npos);
    if (shapes_.size() <= trace::Definition::kMaxNumbers)
      span.shapes = out_.texts.intern_numbers(shapes_);
    out_.has_shapes |= !shapes_.empty();
    TracedThread& owner = thread();
    (is_function ? owner.functions : owner.scopes).push_back(span);
  }

  ProfilerTrace& out_;
  std::map<std::pair<std::int64_t, std::int64_t>, TracedThread> threads_;  // By process and id.
  std::optional<std::int64_t> process_;  // That of the memory events.
  std::size_t events_ = 0;
  bool is_snapshot_ = false;
  Event event_;
  std::string name_;
  std::string category_;
  std::vector<std::int64_t> shapes_;
  std::size_t rank_at_ = 0;  // The place in those of the latest input's rank.
};

}  // namespace

ProfilerTrace read_profiler_trace(Input& input) {
  ProfilerTrace traced;
  ProfilerReader reader(traced);
  walk_json(input, reader);
  reader.finish();
  return traced;
}

}  // namespace opmem::imports
