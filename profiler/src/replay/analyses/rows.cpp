#include "replay/analyses/rows.h"

#include <utility>

namespace opmem::replay::analyses {

void Rows::on(const CallBegan& event) {
  if (const CallRef parent = event.call.parent(); parent.index != 0) {
    CallSums& sums = calls_[parent.index];
    ++sums.children;
    if (sums.has_waiting_child) add_waiting_child(parent, false);
  }
  if (calls_.begin() + event.call.index == calls_.end()) [[unlikely]]
    calls_.emplace_back();
  // Field by field: zeroing the whole at once takes longer than all the rest of a begin.
  CallSums& sums = calls_[event.call.index];
  sums.total = {};
  sums.self = {};
  sums.in_use = live_;
  sums.same_row_inside = {};
  sums.children = 0;
  sums.has_waiting_child = false;
}

void Rows::on(const CallEnded& event) {
  const Call& call = *event.call;
  const std::int64_t time = std::max<std::int64_t>(event.time - call.start, 0);
  CallSums& sums = calls_[event.call.index];
  sums.total.time = time;
  sums.self.time = std::max<std::int64_t>(sums.self.time + time, 0);
  if (call.parent != 0 && !call.concurrent) calls_[call.parent].self.time -= time;
}

void Rows::on(const CallsMovedUp& event) {
  const Calls& calls = event.outer.calls;
  if (event.outer->parent != 0) ++calls_[event.outer->parent].children;
  for (const Id inner : event.inner) {
    if (calls.node_of(inner).name != calls.node_of(event.outer.index).name) continue;
    // Both now count in one row, where the bytes that they share must count once.
    const Total shared = calls_[inner].total;
    for (std::size_t side = 0; side < kSides; ++side) {
      Flow& outer = calls_[event.outer.index].total.memory[side];
      outer.allocated -= shared.memory[side].allocated;
      outer.freed -= shared.memory[side].freed;
    }
    return;
  }
}

void Rows::on(const CallClosed& event) {
  const CallRef call = event.call;
  if (const CallSums& sums = calls_[call.index]; sums.has_waiting_child) {
    add_waiting_child(call, sums.children == 1);
  }
  const bool may_be_merged =
      call->parent != 0 && calls_[call->parent].children == 1 && !call->concurrent &&
      call.calls.node_of(call->parent).name == call.calls.node_of(call.index).name;
  if (may_be_merged) return keep_waiting(*call, calls_[call.index]);
  add_to_node(*call, calls_[call.index], call.parent(), false);
}

void Rows::keep_waiting(const Call& call, const CallSums& sums) {
  waiting_children_[call.parent] = {call, sums};
  calls_[call.parent].has_waiting_child = true;
}

void Rows::add_waiting_child(CallRef parent, bool merge) {
  calls_[parent.index].has_waiting_child = false;
  const auto entry = waiting_children_.extract(parent.index);
  if (!entry) return;
  auto& [call, sums] = entry.mapped();
  if (merge) {
    calls_[parent.index].self.add(std::exchange(sums.self, {}));
    // Calls further in that have the child's name and shapes are still owed to its row.
    sums.total = sums.same_row_inside;
  }
  add_to_node(call, sums, parent, merge);
}

void Rows::add_to_node(const Call& call, const CallSums& sums, CallRef parent, bool is_merged) {
  if (reader != nullptr) [[unlikely]]
    is_merged ? reader->on_merge(call.id, parent->id) : reader->on_call(call, parent->id, sums);
  NodeSums& node = nodes[call.node];
  node.calls += is_merged ? 0 : 1;
  node.total.add(sums.total);
  node.self.add(sums.self);

  const Calls& calls = parent.calls;
  const Id same_row = calls.tree.nodes[call.node].same_row_above;
  if (same_row == 0) return;
  Id above = parent.index;
  while (above != 0 && calls[above].node != same_row) above = calls[above].parent;
  if (above != 0) calls_[above].same_row_inside.add(sums.total);
}

void Rows::on(const BlockBorn& event) {
  live_[side_of(event.device)] += event.block.size;
  charge(event.call, event.device, event.block.size);
}

void Rows::on(const BlockDied& event) {
  live_[side_of(event.device)] -= event.block.size;
  if (event.was_freed) charge(event.call, event.device, -event.block.size);
}

// The open calls give back as much as they are about to be charged for the new block.
void Rows::on(const BytesTaken& event) {
  const std::size_t side = side_of(event.device);
  const std::int64_t bytes = event.block.size;
  live_[side] -= bytes;
  if (event.call.index == 0) {
    NodeSums& root = nodes[0];
    root.calls -= event.was_all_of_it && root.calls > 0 ? 1 : 0;
    root.total.memory[side].allocated -= bytes;
    root.self.net[side] -= bytes;
    return;
  }
  calls_[event.call.index].self.net[side] -= bytes;
  for (Id index = event.call.index; index != 0; index = event.call.calls[index].parent) {
    calls_[index].total.memory[side].allocated -= bytes;
  }
}

// For a call that was charged for the block around it, these bytes only pass to a child.
void Rows::on(const NestedChanged& event) {
  if (event.call.index == event.counted_in) return;
  const std::size_t side = side_of(event.device);
  const std::int64_t change = event.born ? event.block.size : -event.block.size;
  charge_up_to(event.call, event.counted_in, side, change);
  if (event.counted_in != 0) calls_[event.counted_in].self.net[side] -= change;
}

void Rows::clear_accelerators() {
  const auto clear = [](CallSums& sums) {
    sums.total.memory[1] = sums.same_row_inside.memory[1] = {};
    sums.self.net[1] = sums.in_use[1] = 0;
  };
  for (NodeSums& node : nodes.values) {
    node.total.memory[1] = {};
    node.self.net[1] = 0;
  }
  for (CallSums& sums : calls_) clear(sums);
  for (auto& [parent, child] : waiting_children_) clear(child.sums);
  live_[1] = 0;
}

void Rows::charge(CallRef call, Id device, std::int64_t change) {
  const std::size_t side = side_of(device);
  if (call.index != 0) return charge_up_to(call, 0, side, change);
  // As in PyTorch, each such event is a call of the row "[memory]".
  NodeSums& root = nodes[0];
  Flow& flow = root.total.memory[side];
  ++root.calls;
  (change > 0 ? flow.allocated : flow.freed) += change > 0 ? change : -change;
  flow.peak = std::max(flow.peak, change);
  root.self.net[side] += change;
}

void Rows::charge_up_to(CallRef call, Id outer, std::size_t side, std::int64_t change) {
  const std::int64_t live = live_[side];
  calls_[call.index].self.net[side] += change;
  for (Id index = call.index; index != outer; index = call.calls[index].parent) {
    CallSums& sums = calls_[index];
    sums.total.memory[side].apply(change);
    sums.in_use[side] = std::max(sums.in_use[side], live);
  }
}

}  // namespace opmem::replay::analyses
