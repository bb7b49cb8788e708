#include "replay/scopes.h"

#include <utility>

namespace opmem::replay {

Scopes::Scopes(State& state, Observer* observer) : state_(state), observer_(observer) {
  for (const auto& [index, device] : state.devices) count_live(index, device.live());
}

Id Scopes::new_call() {
  if (state_.free_calls.empty()) {
    state_.calls.emplace_back();
    return static_cast<Id>(state_.calls.size() - 1);
  }
  const Id id = state_.free_calls.back();
  state_.free_calls.pop_back();
  return id;
}

[[gnu::flatten]] void Scopes::begin(Stream& stream, Id site, std::int64_t time) {
  // Site 0 is a scope with an empty name. The root has its key, so it gets a site of its own.
  if (site == 0) site = state_.dictionary.sites.intern({.kind_code = 0x100});
  const Id id = new_call();
  const Id parent_id = stream.call();
  Call& parent = state_.calls[parent_id];
  const Id node = state_.tree.child({parent.node, site, stream.charged_place()}, state_.dictionary);
  if (state_.tree.nodes[node].op == node) stream.op_ticket = 0;
  if (parent_id != 0) {
    ++parent.holds;
    ++parent.children;
    commit_pending(parent);
  }

  OpenScope& open = stream.open.emplace_back();
  if (stream.open.size() > 1) open = stream.open.end()[-2];
  // Field by field: zeroing the whole call at once takes longer than all the rest of this.
  Call& call = state_.calls[id];
  call.id = ++state_.last_call_id;
  call.node = node;
  call.parent = parent_id;
  call.pending = call.children = 0;
  call.holds = 1;
  call.thread = stream.thread;
  call.on_worker = std::exchange(open.guest, false);
  call.overlaps = false;
  call.start = time;
  call.total = {};
  call.self = {};
  call.in_use = in_use_;
  call.covered = {};
  open.call = id;
  open.serial = stream.next_serial++;
}

[[gnu::flatten]] void Scopes::end(Stream& stream, std::uint32_t serial, std::int64_t time) {
  std::size_t index = stream.open.size();
  while (index > 0 && stream.open[index - 1].serial != serial) --index;
  if (index-- == 0) return;

  const Id id = stream.open[index].call;
  const bool guest = stream.open[index].guest;
  if (index + 1 == stream.open.size()) [[likely]] {
    stream.open.pop_back();
  } else {
    if (!guest) detach_inner(stream, index);
    stream.open.erase(stream.open.begin() + static_cast<std::ptrdiff_t>(index));
  }
  if (!guest) {
    Call& call = state_.calls[id];
    call.total.time = std::max<std::int64_t>(time - call.start, 0);
    call.self.time = std::max<std::int64_t>(call.self.time + call.total.time, 0);
    if (call.parent != 0 && !call.on_worker) state_.calls[call.parent].self.time -= call.total.time;
  }
  let_go(id);
}

void Scopes::end_all(Stream& stream, std::int64_t time) {
  while (!stream.open.empty()) end(stream, stream.open.back().serial, time);
}

// A scope ends before those begun inside it, as with coroutines. They move up to its parent.
void Scopes::detach_inner(Stream& stream, std::size_t index) {
  const Id outer_id = stream.open[index].call;
  if (stream.open[index + 1].guest) return;
  Call& inner = state_.calls[stream.open[index + 1].call];
  if (inner.parent != outer_id) return;

  ++state_.anomalies.overlapping_scopes;
  Call& outer = state_.calls[outer_id];
  outer.overlaps = true;
  inner.parent = outer.parent;
  inner.on_worker = outer.on_worker;
  hold(inner.parent);
  --outer.holds;  // Still open, so this is not its last hold.
  if (inner.parent != 0) ++state_.calls[inner.parent].children;

  bool shares_row = false;
  for (std::size_t i = index + 1; i < stream.open.size() && !stream.open[i].guest; ++i) {
    Call& call = state_.calls[stream.open[i].call];
    NodeKey key = state_.tree.keys[call.node];
    key.parent = state_.calls[call.parent].node;
    call.node = state_.tree.child(key, state_.dictionary);
    if (state_.tree.nodes[call.node].name != state_.tree.nodes[outer.node].name) continue;
    if (std::exchange(shares_row, true)) continue;
    // Both now count in one row, where the bytes that they share must count once.
    for (std::size_t side = 0; side < kSides; ++side) {
      outer.total.memory[side].allocated -= call.total.memory[side].allocated;
      outer.total.memory[side].freed -= call.total.memory[side].freed;
    }
  }
}

void Scopes::hold(Id call) {
  if (call != 0) ++state_.calls[call].holds;
}

void Scopes::let_go(Id call) {
  while (call != 0 && --state_.calls[call].holds == 0) {
    const Id parent = state_.calls[call].parent;
    settle(call);
    call = parent;
  }
}

void Scopes::settle(Id id) {
  Call& call = state_.calls[id];
  if (call.pending != 0 && call.children == 1) {
    // Its only child has its name, so the two are one call. Calls further in that the child would
    // have covered in its own row are still owed to that row.
    Call& child = state_.calls[call.pending];
    call.self.add(std::exchange(child.self, {}));
    if (observer_ != nullptr) observer_->on_merge(child, call);
    commit(std::exchange(call.pending, 0), child.covered, 0);
  }
  commit_pending(call);

  Call& parent = state_.calls[call.parent];
  const std::vector<Node>& nodes = state_.tree.nodes;
  if (parent.children == 1 && !call.on_worker && nodes[parent.node].name == nodes[call.node].name) {
    parent.pending = id;
  } else {
    commit(id, call.total, 1);
  }
}

void Scopes::commit_pending(Call& parent) {
  if (const Id id = std::exchange(parent.pending, 0)) commit(id, state_.calls[id].total, 1);
}

void Scopes::commit(Id id, const Total& total, std::int64_t calls) {
  Call& call = state_.calls[id];
  if (observer_ != nullptr && calls != 0) observer_->on_call(state_, call);
  Node& node = state_.tree.nodes[call.node];
  node.calls += calls;
  node.total.add(total);
  node.self.add(call.self);
  if (node.twin != 0) {
    Id above = call.parent;
    while (above != 0 && state_.calls[above].node != node.twin) above = state_.calls[above].parent;
    if (above != 0) state_.calls[above].covered.add(total);
  }
  call.id = 0;
  state_.free_calls.push_back(id);
}

void Scopes::charge(const Stream& stream, c10_mem::Device device, std::int64_t change) {
  const std::size_t side = side_of(device);
  Id id = stream.call();
  if (id == 0) {  // As in PyTorch, each such event is a call of the row "[memory]".
    Node& root = state_.tree.nodes[0];
    Total total;
    total.memory[side].apply(change);
    ++root.calls;
    root.total.add(total);
    root.self.net[side] += change;
    return;
  }
  const std::int64_t live = in_use_[side];
  state_.calls[id].self.net[side] += change;
  for (; id != 0; id = state_.calls[id].parent) {
    Call& call = state_.calls[id];
    call.total.memory[side].apply(change);
    call.in_use[side] = std::max(call.in_use[side], live);
  }
}

void Scopes::refund(const Stream& stream, std::int64_t bytes, bool whole) {
  constexpr std::size_t kSide = side_of(c10_mem::kCPU);
  Id id = stream.call();
  if (id == 0) {
    Node& root = state_.tree.nodes[0];
    root.calls -= whole && root.calls > 0 ? 1 : 0;
    root.total.memory[kSide].allocated -= bytes;
    root.self.net[kSide] -= bytes;
    return;
  }
  state_.calls[id].self.net[kSide] -= bytes;
  for (; id != 0; id = state_.calls[id].parent)
    state_.calls[id].total.memory[kSide].allocated -= bytes;
}

void Scopes::capture(const Stream& stream, std::uint64_t context) {
  if (state_.captures.emplace(context, Capture{stream.call(), stream.charged_place()}).second) {
    hold(stream.call());
  }
}

void Scopes::resume(Stream& stream, std::uint64_t context) {
  const auto found = state_.captures.find(context);
  const Capture capture = found != state_.captures.end() ? found->second : Capture{};
  hold(capture.call);
  stream.open.push_back({.call = capture.call,
                         .serial = stream.next_serial++,
                         .guest = true,
                         .charged = capture.place});
}

void Scopes::release(std::uint64_t context) {
  if (const auto entry = state_.captures.extract(context)) let_go(entry.mapped().call);
}

void Scopes::link_forward(Stream& stream, std::uint64_t link) {
  constexpr std::size_t kMaxLinks = 262'144;
  if (!stream.open.empty()) stream.open.back().in_graph = true;
  age_links(kMaxLinks);
  // An op that makes no node shares its number with the next that does, which comes later.
  state_.links[0].insert_or_assign(link, stream.charged_place());
}

void Scopes::link_backward(Stream& stream, std::uint64_t link) {
  for (const auto& generation : state_.links) {
    const auto found = generation.find(link);
    if (found == generation.end()) continue;
    // The engine's own range around the node allocates too, when it sums gradients.
    const std::size_t depth = stream.open.size();
    for (std::size_t i = depth; i-- > 0 && i + 2 >= depth;) {
      const Id site = state_.tree.keys[state_.calls[stream.open[i].call].node].site;
      if (state_.dictionary.sites[site].kind() != ScopeKind::kBackward) break;
      stream.open[i].actual = stream.place;
      stream.open[i].charged = found->second;
    }
    return;
  }
}

void Scopes::age_links(std::size_t count) {
  if (state_.links[0].size() <= count) return;
  std::swap(state_.links[0], state_.links[1]);
  state_.links[0].clear();
}

}  // namespace opmem::replay
