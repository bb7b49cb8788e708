// All that a replay knows. It grows with live blocks and distinct rows, never with events.
#pragma once

#include "replay/analyses/curve.h"
#include "replay/analyses/device_rows.h"
#include "replay/analyses/failures.h"
#include "replay/analyses/gains.h"
#include "replay/analyses/growth.h"
#include "replay/analyses/lifetimes.h"
#include "replay/analyses/new_blocks_peak.h"
#include "replay/analyses/outside_tensors.h"
#include "replay/analyses/peak.h"
#include "replay/analyses/pools.h"
#include "replay/analyses/retainers.h"
#include "replay/analyses/system_figures.h"
#include "replay/analyses/totals.h"
#include "replay/decode/decoder.h"
#include "replay/listener.h"
#include "replay/resolve/process_state.h"

namespace opmem::replay {

/// The analyses that every profile runs. Being listed in `fields` gives one its events and its
/// section of a checkpoint.
struct Analyses {
  analyses::DeviceRows rows;
  analyses::Totals totals;
  analyses::Peak peak;
  analyses::Curve curve;
  analyses::Growth growth;
  analyses::Lifetimes lifetimes;
  analyses::SystemFigures system;
  analyses::Failures failures;
  analyses::Pools pools;
  analyses::Retainers retainers;
  analyses::Gains gains;
  analyses::OutsideTensors outside_tensors;
  analyses::NewBlocksPeak new_blocks_peak;

  void fields(auto& field) {
    field(1, rows);
    field(2, totals);
    field(3, peak);
    field(4, curve);
    field(5, growth);
    field(6, lifetimes);
    field(7, system);
    field(8, failures);
    field(9, pools);
    field(100, retainers);
    field(101, gains);
    field(102, outside_tensors);
    field(103, new_blocks_peak);
  }

  template <class Event>
  void on(const Event& event) {
    const auto each = [&](int /*number*/, auto& analysis) { tell(analysis, event); };
    fields(each);
  }
};

struct State {
  trace::Position position;
  Decoder decoder;
  ProcessState process;
  Analyses analyses;

  const Dictionary& dictionary() const { return decoder.dictionary; }
  const CallTree& tree() const { return process.calls.tree; }

  void fields(auto& field) {
    field(1, position);
    field(2, decoder);
    field(3, process);
    field(4, analyses);
  }
};

}  // namespace opmem::replay
