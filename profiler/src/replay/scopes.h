#pragma once

#include "replay/observer.h"

namespace opmem::replay {

/// Applies scope records to a state: opens calls, charges bytes to them, and sums them in the tree.
class Scopes {
 public:
  Scopes(State& state, Observer* observer);

  void begin(Stream& stream, Id site, std::int64_t time);
  /// Ignores a serial that is not open.
  void end(Stream& stream, std::uint32_t serial, std::int64_t time);
  void end_all(Stream& stream, std::int64_t time);

  void capture(const Stream& stream, std::uint64_t context);
  void resume(Stream& stream, std::uint64_t context);
  void release(std::uint64_t context);

  void link_forward(Stream& stream, std::uint64_t link);
  void link_backward(Stream& stream, std::uint64_t link);
  /// Forgets old autograd nodes, once there are more than `count` newer ones.
  void age_links(std::size_t count);

  /// A device's live bytes have changed.
  void count_live(std::int32_t device, std::int64_t change) {
    in_use_[device < 0 ? 0 : 1] += change;
  }
  /// Charges an allocation (positive) or a free to the stream's open calls.
  void charge(const Stream& stream, c10_mem::Device device, std::int64_t change);
  /// Takes back CPU bytes that were charged as allocated: a `whole` block, or part of one.
  void refund(const Stream& stream, std::int64_t bytes, bool whole);

 private:
  Id new_call();
  void hold(Id call);
  void let_go(Id call);
  void settle(Id id);
  void commit(Id id, const Total& total, std::int64_t calls);
  void commit_pending(Call& parent);
  [[gnu::noinline]] void detach_inner(Stream& stream, std::size_t index);

  State& state_;
  Observer* observer_;
  std::array<std::int64_t, kSides> in_use_ = {};
};

}  // namespace opmem::replay
