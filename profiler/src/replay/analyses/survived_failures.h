// Finds the failed allocations that a model's call got over, as when torch does without a
// convolution's workspace. It listens to a second pass.
#pragma once

#include <set>

#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

class SurvivedFailures {
 public:
  void on(const ModuleEntered& event) { open_models_ += event.call.depth == 0 ? 1 : 0; }
  void on(const AllocationFailed& event) {
    if (open_models_ > 0) pending_.insert(event.moment.ticket);
  }
  void on(const ModuleLeft& event) {
    if (event.call.raised) pending_.clear();
    if (event.call.depth == 0 && open_models_ > 0 && --open_models_ == 0) tickets_.merge(pending_);
  }

  bool has(std::uint64_t ticket) const { return tickets_.contains(ticket); }

 private:
  int open_models_ = 0;  // On all threads.
  std::set<std::uint64_t> pending_;
  std::set<std::uint64_t> tickets_;
};

}  // namespace opmem::replay::analyses
