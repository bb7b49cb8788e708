#pragma once

#include "replay/resolve/events.h"
#include "replay/resolve/process_state.h"

namespace opmem::replay {

/// Gives each call an identity and a parent, and says when nothing more can be charged to it.
class Scopes {
 public:
  Scopes(ProcessState& state, Dictionary& dictionary, Audience& audience)
      : state_(state), calls_(state.calls), dictionary_(dictionary), audience_(audience) {}

  [[gnu::noinline]] void begin(Thread& thread, Id site, Stamp stamp);
  /// These ignore a serial that is not open. A call that was ever suspended only leaves the thread:
  /// it ends when its context is released.
  [[gnu::noinline]] void end(Thread& thread, std::uint32_t serial, std::int64_t time);
  [[gnu::noinline]] void suspend(Thread& thread, std::uint32_t serial, std::uint64_t context);
  [[gnu::noinline]] void end_all(Thread& thread, std::int64_t time);

  [[gnu::noinline]] void capture(const Thread& thread, std::uint64_t context);
  [[gnu::noinline]] void resume(Thread& thread, std::uint64_t context);
  [[gnu::noinline]] void release(std::uint64_t context, std::int64_t time);

  [[gnu::noinline]] void link_forward(Thread& thread, std::uint64_t link);
  [[gnu::noinline]] void link_backward(Thread& thread, std::uint64_t link);
  /// Forgets old autograd nodes, once there are more than `count` newer ones.
  [[gnu::noinline]] void age_links(std::size_t count);

 private:
  Id unused_entry();
  void add_reference(Id call);
  void drop_reference(Id call);
  void move_under(Id index, Id parent);
  void leave_from(Thread& thread, std::size_t first);
  /// For a scope that ends out of order. False if it is not open.
  [[gnu::noinline]] bool bring_to_top(Thread& thread, std::uint32_t serial);
  void move_inner_up(Thread& thread, std::size_t index);

  ProcessState& state_;
  Calls& calls_;
  Dictionary& dictionary_;
  Audience& audience_;
};

}  // namespace opmem::replay
