#pragma once

#include "replay/resolve/events.h"
#include "replay/resolve/process_state.h"

namespace opmem::replay::analyses {

/// The kind of step that a whole trace turns out to count. A second pass hears the others too.
class CountedSteps {
 public:
  explicit CountedSteps(const ProcessState& whole)
      : by_user_(whole.steps_are_users), are_calls_(whole.steps_are_calls()) {}

  bool has(const StepEnded& event) const {
    return event.by_user == by_user_ && event.is_call == are_calls_;
  }
  /// How many of them an earlier state has seen.
  std::int64_t before(const ProcessState& state) const {
    return state.steps_are_users == by_user_ && state.steps_are_calls() == are_calls_ ? state.steps
                                                                                      : 0;
  }

 private:
  bool by_user_;
  bool are_calls_;
};

}  // namespace opmem::replay::analyses
