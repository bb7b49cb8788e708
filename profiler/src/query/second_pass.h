// Replays the events that the trace still holds, for queries that need more than the state's sums.
#pragma once

#include "query/report_data.h"
#include "query/timeline.h"

namespace opmem::report {

class SecondPass {
 public:
  explicit SecondPass(const detail::ReportData& data);

  /// Where the retained events begin; during `play`, where they have got to.
  const replay::State& state() const { return state_; }
  const Dropped& dropped() const { return dropped_; }

  /// Plays them, once. Throws Error if a running profile has reused their chunks. With a device,
  /// the calls leave out every other accelerator's bytes.
  void play(const replay::Listener* listener, replay::analyses::CallReader* calls = nullptr,
            std::optional<c10_mem::Device> device = {});

 private:
  const detail::ReportData& data_;
  replay::State state_;
  Dropped dropped_;
};

}  // namespace opmem::report
