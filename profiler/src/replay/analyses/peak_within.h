// One device's highest instant within a step, a phase, a scope, or several of these at once. There
// are too many such windows to follow them all, so this listens to a second pass over the trace.
#pragma once

#include <limits>

#include "replay/analyses/peak.h"
#include "replay/resolve/process_state.h"

namespace opmem::replay::analyses {

class PeakWithin {
 public:
  struct Window {
    c10_mem::Device device;
    std::optional<std::int64_t> step;  // From 1.
    std::optional<Phase> phase;
    std::optional<std::string> scope;
    // As the whole trace turns out to have them.
    bool steps_are_users = false;
    std::uint64_t setup_end = 0;
  };

  /// Empty if the window was never open. Its origin is 0 if it is the window's own start.
  std::optional<Instant> highest;
  bool is_at_start = false;
  PhaseHighs phases;

  /// `start` is where the events begin, and `ticket` the last one before them.
  PeakWithin(Window window, const Dictionary& dictionary, const ProcessState& start,
             std::uint64_t ticket)
      : window_(std::move(window)), dictionary_(dictionary) {
    now_ = {.ticket = ticket,
            .step = start.steps_are_users == window_.steps_are_users ? start.steps : 0,
            .ledger = start.devices[dictionary.id_of(window_.device)].ledger};
    in_setup_ = ticket < window_.setup_end;
    for (Id index = 1; index < start.calls.entries.size(); ++index) {
      if (start.calls[index].id != 0) on(CallBegan{{start.calls, index}});
    }
    if (!window_.scope) offer_start();
  }

  void on(const CallBegan& event) {
    const Node& node = event.call.calls.node_of(event.call.index);
    if (window_.scope == dictionary_.texts[node.name]) {
      calls_.push_back({event.call->id, event.call->start});
    }
    // A phase that allocates nothing still has a level.
    if (!in_setup_ && node.phase == window_.phase && node.phase != Phase::kForward && !highest &&
        is_open(event.call->start))
      move(now_, true);
  }

  void on(const CallEnded& event) {
    const auto call = std::find_if(calls_.rbegin(), calls_.rend(), [&](const ScopeCall& each) {
      return each.id == event.call->id;
    });
    if (call != calls_.rend()) call->end = event.time;
  }

  void on(const SetupEnded& event) {
    pass_time(event.time);
    phases.on(event);
    in_setup_ = false;
    if (is_open(event.time)) offer_start();
  }

  void on(const StepEnded& event) {
    if (event.by_user != window_.steps_are_users) return;
    pass_time(event.time);
    now_.step = event.number;
    if (is_open(event.time)) offer_start();
  }

  void on(const BlockBorn& event) {
    if (!follow(event) || !is_open(event.time)) return;
    const Phase phase = in_setup_ ? Phase::kSetup : event.phase();
    if (window_.phase.value_or(phase) != phase) return;
    phases.on(event);
    if (is_higher(event.ledger) || (window_.phase && is_at_start)) {
      Moment moment = event.moment();
      moment.step = now_.step;
      move(moment, false);
    }
  }

  template <std::derived_from<BlockChange> Event>
  void on(const Event& event) {
    if (follow(event) && highest) highest->on(event);
  }

  /// After the last event.
  void finish() { pass_time(kNever); }

 private:
  static constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();

  // A thread's scopes are read ahead of other threads' blocks, so only their times can be compared.
  struct ScopeCall {
    std::uint64_t id = 0;
    std::int64_t start = 0;
    std::int64_t end = kNever;
    bool was_entered = false;
  };

  bool is_in_step() const { return !window_.step || (window_.step == now_.step + 1 && !in_setup_); }
  bool is_open(std::int64_t time) const {
    const auto covers = [&](const ScopeCall& call) {
      return call.start <= time && time < call.end;
    };
    return is_in_step() && (!window_.scope || std::any_of(calls_.begin(), calls_.end(), covers));
  }
  bool is_higher(const Ledger& ledger) const {
    return !highest || ledger.live > highest->moment.ledger.live;
  }

  // Returns whether the event is of our device.
  bool follow(const BlockChange& event) {
    if (!id_ && dictionary_.device(event.device) == window_.device) id_ = event.device;
    if (event.device != id_) return false;
    pass_time(event.time);
    now_.ticket = event.ticket;
    now_.time = event.time;
    now_.ledger = event.ledger;
    return true;
  }

  // The level has not changed since `now_`, so it is that of each call which began meanwhile.
  void pass_time(std::int64_t time) {
    for (ScopeCall& call : calls_) {
      if (call.start <= time && !std::exchange(call.was_entered, true)) offer_start();
    }
    std::erase_if(calls_, [&](const ScopeCall& call) { return call.end <= time; });
  }

  void offer_start() {
    if (!window_.phase && is_in_step() && is_higher(now_.ledger)) move(now_, true);
  }

  void move(const Moment& moment, bool at_start) {
    if (!highest) highest.emplace();
    highest->move_to(moment);
    if (at_start) highest->moment.op_ticket = moment.ticket + 1;
    is_at_start = at_start;
  }

  const Window window_;
  const Dictionary& dictionary_;
  std::optional<Id> id_;  // The device's, once the trace has named it.
  Moment now_;
  bool in_setup_ = false;
  std::vector<ScopeCall> calls_;  // Of the window's scope, until time has passed their end.
};

}  // namespace opmem::replay::analyses
