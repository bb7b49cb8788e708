#include "report/timeline.h"

#include <opmem/error.h>

#include "replay/checkpoint.h"
#include "replay/replay.h"
#include "report/rows.h"

namespace opmem::report {
namespace {

class EventCollector final : public replay::Observer {
 public:
  void on_call(const State& state, const replay::Call& call) override {
    events_.push_back(event_of(state, call));
  }
  void on_merge(const replay::Call& call, const replay::Call& into) override {
    merged_into_[call.id] = into.id;
  }

  Events finish() {
    for (Event& event : events_) {
      for (auto to = merged_into_.find(event.parent); to != merged_into_.end();
           to = merged_into_.find(event.parent)) {
        event.parent = to->second;
      }
    }
    std::sort(events_.begin(), events_.end(), [](const Event& a, const Event& b) {
      return std::tie(a.start, a.id) < std::tie(b.start, b.id);
    });
    return std::move(events_);
  }

 private:
  Events events_;
  tsl::robin_map<std::uint64_t, std::uint64_t> merged_into_;
};

}  // namespace

Timeline::Timeline(const detail::ReportData& data)
    : data_(data), state_(replay::restore_checkpoint(data.trace)) {
  for (Id node = 1; node < state_.tree.nodes.size(); ++node) {
    dropped_.calls += state_.tree.nodes[node].calls;
  }
  dropped_.events = state_.events;
  dropped_.until = state_.time;
}

void Timeline::play(replay::Observer& observer) {
  bool whole = false;
  try {
    whole = replay::advance(state_, data_.trace, &observer);
  } catch (const trace::FormatError&) {
  }
  // A trace that was damaged all along ends at the same place as before.
  if (!whole && state_.events != data_.state.events) {
    throw Error("the trace file has changed since this report was made: make a new report");
  }
  replay::finish(state_, &observer);
}

Event event_of(const State& state, const replay::Call& call) {
  Event event;
  static_cast<Figures&>(event) = figures_of(call.total, call.self);
  event.id = call.id;
  event.parent = state.calls[call.parent].id;
  event.name = name_of(state, call.node);
  event.thread = call.thread;
  event.start = static_cast<double>(call.start) / 1000;
  event.end = static_cast<double>(call.start + call.total.time) / 1000;
  event.input_shapes = shapes_of(state, call.node);
  event.cpu_memory_in_use = call.in_use[0];
  event.device_memory_in_use = call.in_use[1];
  return event;
}

Events events(const detail::ReportData& data) {
  Timeline timeline(data);
  EventCollector collector;
  timeline.play(collector);
  Events result = collector.finish();
  result.dropped = timeline.dropped().calls;
  return result;
}

}  // namespace opmem::report
