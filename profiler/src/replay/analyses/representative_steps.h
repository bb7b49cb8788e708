// Picks the few steps of a long run that stand for all. It listens to a second pass.
#pragma once

#include <algorithm>
#include <set>

#include "replay/analyses/counted_steps.h"

namespace opmem::replay::analyses {

/// Steps are of one kind if they call models from the same places, so one that also evaluates is of
/// another. Of each kind, it keeps the highest, the busiest and the latest.
class RepresentativeSteps {
 public:
  /// Steps before `first`, from 1, are left out.
  RepresentativeSteps(Id device, CountedSteps counted, std::int64_t first)
      : device_(device), counted_(counted), first_(first) {}

  void on(const BlockBorn& event) {
    if (event.device != device_) return;
    high_ = std::max(high_, event.ledger.live);
    allocated_ += event.block.size;
  }
  void on(const ModuleEntered& event) {
    if (event.call.depth == 0) callers_.insert(event.thread.place.stack);
  }
  void on(const StepEnded& event) {
    if (counted_.has(event)) close(event.number);
  }

  /// Each comes with the step before it, whose blocks it may free. `last` is the unfinished one.
  std::set<std::int64_t> finish(std::int64_t last) {
    close(last);
    std::vector<Kind> kinds;
    kinds.reserve(kinds_.size());
    for (const auto& [callers, kind] : kinds_) kinds.push_back(kind);
    std::sort(kinds.begin(), kinds.end(),
              [](const Kind& a, const Kind& b) { return a.highest > b.highest; });
    kinds.resize(std::min(kinds.size(), kMostKinds));
    std::set<std::int64_t> steps = {std::max(last - 1, first_), last};
    for (const Kind& kind : kinds) {
      for (const std::int64_t step : {kind.highest.second, kind.busiest.second, kind.latest})
        steps.insert({std::max(step - 1, first_), step});
    }
    return steps;
  }

 private:
  static constexpr std::size_t kMostKinds = 8;

  struct Kind {
    std::pair<std::int64_t, std::int64_t> highest;  // Bytes, and the step.
    std::pair<std::int64_t, std::int64_t> busiest;
    std::int64_t latest = 0;
  };

  void close(std::int64_t step) {
    if (step >= first_) {
      Kind& kind = kinds_[{step == 1, callers_}];  // The first has the setup.
      kind.highest = std::max(kind.highest, {high_, step});
      kind.busiest = std::max(kind.busiest, {allocated_, step});
      kind.latest = step;
    }
    high_ = allocated_ = 0;
    callers_.clear();
  }

  Id device_;
  CountedSteps counted_;
  std::int64_t first_;
  std::map<std::pair<bool, std::set<Id>>, Kind> kinds_;
  std::int64_t high_ = 0;
  std::int64_t allocated_ = 0;
  std::set<Id> callers_;
};

}  // namespace opmem::replay::analyses
