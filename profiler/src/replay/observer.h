#pragma once

#include "replay/state.h"

namespace opmem::replay {

/// Sees the single events that the state only sums. What it is given lasts only for the call.
class Observer {
 public:
  /// A call's figures are final.
  virtual void on_call(const State& /*state*/, const Call& /*call*/) {}
  /// A call was folded into its parent, which its children now belong to.
  virtual void on_merge(const Call& /*call*/, const Call& /*into*/) {}
  /// A block came or went. The device's state has already changed.
  virtual void on_block(const State& /*state*/, c10_mem::Device /*device*/,
                        const PlacedBlock& /*block*/, bool /*allocated*/, std::int64_t /*time*/) {}

 protected:
  ~Observer() = default;
};

}  // namespace opmem::replay
