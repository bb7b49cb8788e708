// Sums each call's time and bytes by its path. Every table is a group-by over these sums.
#pragma once

#include <algorithm>

#include "replay/resolve/events.h"
#include "replay/resolve/process_state.h"

namespace opmem::replay::analyses {

/// Rows have two sets of memory columns: the CPU, and all accelerators together.
inline constexpr std::size_t kSides = 2;
constexpr std::size_t side_of(Id device) { return device == kCpu ? 0 : 1; }

struct Flow {
  std::int64_t allocated = 0;
  std::int64_t freed = 0;
  std::int64_t peak = 0;

  std::int64_t net() const { return allocated - freed; }
  /// `change` is positive for an allocation and negative for a free.
  void apply(std::int64_t change) {
    (change > 0 ? allocated : freed) += change > 0 ? change : -change;
    peak = std::max(peak, net());
  }
  void fields(auto& field) {
    field(1, allocated);
    field(2, freed);
    field(3, peak);
  }
};

/// Figures that include child scopes.
struct Total {
  std::int64_t time = 0;
  std::array<Flow, kSides> memory = {};

  void add(const Total& other) {
    time += other.time;
    for (std::size_t side = 0; side < kSides; ++side) {
      memory[side].allocated += other.memory[side].allocated;
      memory[side].freed += other.memory[side].freed;
      memory[side].peak = std::max(memory[side].peak, other.memory[side].peak);
    }
  }
  void fields(auto& field) {
    field(1, time);
    field(2, memory[0]);
    field(3, memory[1]);
  }
};

/// Figures that leave them out.
struct Self {
  std::int64_t time = 0;
  std::array<std::int64_t, kSides> net = {};

  void add(const Self& other) {
    time += other.time;
    for (std::size_t side = 0; side < kSides; ++side) net[side] += other.net[side];
  }
  void fields(auto& field) {
    field(1, time);
    field(2, net[0]);
    field(3, net[1]);
  }
};

/// The closed calls of one node. The root's are the events outside any scope.
struct NodeSums {
  std::int64_t calls = 0;
  Total total;
  Self self;

  void fields(auto& field) {
    field(1, calls);
    field(2, total);
    field(3, self);
  }
};

/// One call that is not yet in its node's sums.
struct CallSums {
  Total total;
  Self self;
  std::array<std::int64_t, kSides> in_use = {};  // The most live bytes that it saw.
  Total same_row_inside;  // The outermost calls inside it that have its name and shapes.
  std::uint32_t children = 0;
  bool has_waiting_child = false;

  void fields(auto& field) {
    field(1, total);
    field(2, self);
    field(3, in_use[0]);
    field(4, in_use[1]);
    field(5, same_row_inside);
    field(6, children);
    field(7, has_waiting_child);
  }
};

/// Is told of single calls, which the rows only sum.
class CallReader {
 public:
  /// A call's figures are final. `parent` is a call's id.
  virtual void on_call(const Call& call, std::uint64_t parent, const CallSums& sums) = 0;
  /// A call was folded into its parent, which its children now belong to.
  virtual void on_merge(std::uint64_t /*call*/, std::uint64_t /*into*/) {}

 protected:
  ~CallReader() = default;
};

class Rows {
 public:
  ById<NodeSums> nodes;
  CallReader* reader = nullptr;

  void on(const CallBegan& event);
  void on(const CallEnded& event);
  void on(const CallsMovedUp& event);
  void on(const CallClosed& event);

  void on(const BlockBorn& event);
  void on(const BlockDied& event);
  void on(const BytesTaken& event);
  void on(const NestedChanged& event);
  void on(const BlockFound& event) { live_[side_of(event.device)] += event.block.size; }
  void on(const UnseenFreed& event) { charge(event.call, event.device, -event.size); }

  /// Makes the sums what they would be had no accelerator been used.
  void clear_accelerators();

  bool restore(const ProcessState& process) {
    calls_.resize(process.calls.entries.size());
    return true;
  }
  void fields(auto& field) {
    field(1, nodes);
    field(2, calls_);
    field(3, waiting_children_);
    field(4, live_[0]);
    field(5, live_[1]);
  }

 private:
  /// As in PyTorch, a call whose only child has its name is one call. So such a first child waits
  /// here, closed, until its parent closes too or has another.
  struct WaitingChild {
    Call call;
    CallSums sums;

    void fields(auto& field) {
      field(1, call);
      field(2, sums);
    }
  };

  /// Charges an allocation (positive) or a free to a call and those around it.
  void charge(CallRef call, Id device, std::int64_t change);
  void charge_up_to(CallRef call, Id outer, std::size_t side, std::int64_t change);
  void add_to_node(const Call& call, const CallSums& sums, CallRef parent, bool is_merged);
  [[gnu::noinline]] void keep_waiting(const Call& call, const CallSums& sums);
  [[gnu::noinline]] void add_waiting_child(CallRef parent, bool merge);

  std::vector<CallSums> calls_{1};               // By index, as many as there are calls.
  std::map<Id, WaitingChild> waiting_children_;  // By parent.
  std::array<std::int64_t, kSides> live_ = {};
};

}  // namespace opmem::replay::analyses
