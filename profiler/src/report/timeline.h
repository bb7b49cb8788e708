// Single events, which come from replaying what is left of the trace.
#pragma once

#include "replay/observer.h"
#include "report/report_data.h"

namespace opmem::report {

/// The part of a run that its trace no longer holds.
struct Dropped {
  std::int64_t calls = 0;
  std::int64_t events = 0;
  std::int64_t until = 0;  // Nanoseconds since the start.
};

/// A replay of the retained events.
class Timeline {
 public:
  explicit Timeline(const detail::ReportData& data);

  /// The state where they begin.
  const replay::State& start() const { return state_; }
  const Dropped& dropped() const { return dropped_; }

  /// Shows each to `observer`, once. Throws Error if a running profile has reused their chunks.
  void play(replay::Observer& observer);

 private:
  const detail::ReportData& data_;
  replay::State state_;
  Dropped dropped_;
};

Event event_of(const replay::State& state, const replay::Call& call);

Events events(const detail::ReportData& data);

}  // namespace opmem::report
