#include "replay/replay.h"

#include <charconv>

#include "replay/blocks.h"
#include "replay/system_figures.h"
#include "trace/merge.h"

namespace opmem::replay {
namespace {

using trace::DefinitionType;
using trace::high_half;
using trace::Kind;
using trace::low_half;
using trace::Record;

class Dispatcher {
 public:
  Dispatcher(State& state, Observer* observer)
      : state_(state), scopes_(state, observer), blocks_(state, scopes_, observer) {}

  void operator()(std::uint32_t stream_index, const Record& record) {
    Stream& stream = state_.streams[stream_index];
    state_.time = std::max(state_.time, record.time);
    if (record.kind == Kind::kBegin) {
      ++state_.events;
      scopes_.begin(stream, stream.ids.resolve(record.argument, DefinitionType::kSite),
                    record.time);
    } else if (record.kind == Kind::kEnd) {
      ++state_.events;
      scopes_.end(stream, record.argument, record.time);
    } else if (is_ticketed(record.kind)) {
      if (stream.op_ticket == 0) stream.op_ticket = state_.position.ticket - 1;
      apply_ticketed(stream, record);
    } else {
      apply_context(stream, record);
    }
  }

 private:
  void apply_context(Stream& stream, const Record& record) {
    switch (record.kind) {
      case Kind::kDefine:
        return state_.dictionary.define(stream.ids, {record.payload, record.argument});
      case Kind::kThread:
        scopes_.end_all(stream, record.time);
        stream.thread = record.argument;
        stream.place = {};
        stream.tag = 0;
        return;
      case Kind::kStack:
        stream.place.stack = stream.ids.resolve(record.argument, DefinitionType::kStack);
        return;
      case Kind::kModule:
        stream.place.module = stream.ids.resolve(record.argument, DefinitionType::kText);
        return;
      case Kind::kTag:
        stream.tag = stream.ids.resolve(record.argument, DefinitionType::kTag);
        return;
      default:  // The reader has applied a kClock.
        return;
    }
  }

  void apply_ticketed(Stream& stream, const Record& record) {
    constexpr std::size_t kLinksKeptPerStep = 4096;
    switch (record.kind) {
      case Kind::kAlloc:
      case Kind::kAllocRounded:
        ++state_.events;
        return blocks_.alloc(stream, record);
      case Kind::kFree:
        ++state_.events;
        return blocks_.free(stream, record);
      case Kind::kFound:
        return blocks_.found(stream, record);
      case Kind::kRetag:
        return blocks_.retag(stream, record);
      case Kind::kUse:
        return blocks_.use(stream, record);
      case Kind::kPool:
        blocks_.take_segment(stream, record);
        return apply_pool(state_, record);
      case Kind::kSample:
        return apply_sample(state_, record);
      case Kind::kOutOfMemory:
        return blocks_.out_of_memory(stream, record);
      case Kind::kStep:
        scopes_.age_links(kLinksKeptPerStep);
        return state_.steps.add(record.payload[0] != 0, state_.live_by_origin);
      case Kind::kCapture:
        return scopes_.capture(stream, record.payload[0]);
      case Kind::kResume:
        return scopes_.resume(stream, record.payload[0]);
      case Kind::kRelease:
        return scopes_.release(record.payload[0]);
      case Kind::kEndElsewhere:
        return end_elsewhere(record);
      case Kind::kForward:
        return scopes_.link_forward(stream, record.payload[0]);
      case Kind::kBackward:
        return scopes_.link_backward(stream, record.payload[0]);
      case Kind::kWarning:
      case Kind::kNote:
        return remark(stream, record);
      default:
        state_.stopped = record.kind == Kind::kStop;
    }
  }

  void end_elsewhere(const Record& record) {
    ++state_.events;
    const std::uint32_t owner = low_half(record.payload[0]);
    if (owner >= state_.streams.size()) return;
    scopes_.end(state_.streams[owner], high_half(record.payload[0]), record.time);
  }

  void remark(const Stream& stream, const Record& record) {
    const auto text = [&](std::uint32_t id) {
      return state_.dictionary.texts[stream.ids.resolve(id, DefinitionType::kText)];
    };
    const std::string key = text(low_half(record.payload[0]));
    if (record.kind == Kind::kWarning) {
      RecordedWarning& warning = state_.warnings[key];
      if (warning.count++ == 0) warning.message = text(high_half(record.payload[0]));
      return;
    }
    state_.notes[key] = text(high_half(record.payload[0]));
    state_.infers_roles = has_option(state_, "with_modules");
    state_.sees_all_threads = !has_option(state_, "this_thread");
  }

  State& state_;
  Scopes scopes_;
  Blocks blocks_;
};

}  // namespace

bool advance(State& state, const trace::Snapshot& snapshot, Observer* observer) {
  state.streams.resize(std::max(state.streams.size(), snapshot.streams.size()));
  const trace::MergeResult result = merge(snapshot, state.position, Dispatcher(state, observer));
  state.anomalies.skipped_tickets += static_cast<std::int64_t>(result.skipped_tickets);
  return !result.damaged;
}

void finish(State& state, Observer* observer) {
  Scopes scopes(state, observer);
  for (Stream& stream : state.streams) scopes.end_all(stream, state.time);
  while (!state.captures.empty()) scopes.release(state.captures.begin()->first);
}

std::string note(const State& state, const char* key) {
  const auto found = state.notes.find(key);
  return found == state.notes.end() ? "" : found->second;
}

std::optional<std::int64_t> note_number(const State& state, const char* key) {
  const std::string text = note(state, key);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && *end == '\0' ? std::optional(number) : std::nullopt;
}

bool has_option(const State& state, std::string_view name) {
  const std::string options = ' ' + note(state, notes::kOptions) + ' ';
  return options.find(' ' + std::string(name) + ' ') != std::string::npos;
}

}  // namespace opmem::replay
