#include "replay/resolve/scopes.h"

#include <algorithm>
#include <utility>

namespace opmem::replay {
namespace {

// One past the index of the entry with this serial, or 0.
std::size_t depth_of(const Thread& thread, std::uint32_t serial) {
  std::size_t depth = thread.open.size();
  while (depth > 0 && thread.open[depth - 1].serial != serial) --depth;
  return depth;
}

}  // namespace

Id Scopes::unused_entry() {
  if (calls_.unused.empty()) {
    calls_.entries.emplace_back();
    return static_cast<Id>(calls_.entries.size() - 1);
  }
  const Id index = calls_.unused.back();
  calls_.unused.pop_back();
  return index;
}

[[gnu::flatten]] void Scopes::begin(Thread& thread, Id site, Stamp stamp) {
  // Site 0 is a scope with an empty name. The root has its key, so it gets a site of its own.
  if (site == 0) site = dictionary_.sites.intern({.kind_code = 0x100});
  const Id index = unused_entry();
  const Id parent = thread.call();
  const Id node =
      calls_.tree.begin({calls_[parent].node, site, thread.charged_place()}, dictionary_);
  if (calls_.tree.nodes[node].op == node) thread.op_ticket = 0;
  add_reference(parent);

  OpenScope open = thread.open.empty() ? OpenScope{} : thread.open.back();
  calls_[index] = {.id = ++calls_.last_id,
                   .node = node,
                   .parent = parent,
                   .thread = thread.id,
                   .start = stamp.time,
                   .ticket = stamp.ticket,
                   .concurrent = std::exchange(open.resumed, false),
                   .references = 1};
  open.call = index;
  open.serial = thread.next_serial++;
  thread.open.push_back(open);
  announce(audience_, CallBegan{{calls_, index}});
}

[[gnu::flatten]] void Scopes::end(Thread& thread, std::uint32_t serial, std::int64_t time) {
  if (thread.open.empty()) return;
  if (thread.open.back().serial != serial && !bring_to_top(thread, serial)) [[unlikely]]
    return;
  const Id call = thread.open.back().call;
  if (!thread.open.back().resumed && !calls_[call].suspended) {
    announce(audience_, CallEnded{{calls_, call}, time});
  }
  thread.open.pop_back();
  drop_reference(call);
}

bool Scopes::bring_to_top(Thread& thread, std::uint32_t serial) {
  const std::size_t depth = depth_of(thread, serial);
  if (depth == 0) return false;
  if (!thread.open[depth - 1].resumed) move_inner_up(thread, depth - 1);
  const auto inner = thread.open.begin() + static_cast<std::ptrdiff_t>(depth);
  std::rotate(inner - 1, inner, thread.open.end());
  return true;
}

void Scopes::end_all(Thread& thread, std::int64_t time) {
  while (!thread.open.empty()) end(thread, thread.open.back().serial, time);
}

// A scope ends before those begun inside it, which move up to its parent.
void Scopes::move_inner_up(Thread& thread, std::size_t index) {
  const Id outer_index = thread.open[index].call;
  if (thread.open[index + 1].resumed) return;
  Call& first = calls_[thread.open[index + 1].call];
  if (first.parent != outer_index) return;

  ++state_.anomalies.overlapping_scopes;
  Call& outer = calls_[outer_index];
  outer.overlaps = true;
  first.parent = outer.parent;
  first.concurrent = outer.concurrent;
  add_reference(first.parent);
  --outer.references;  // Still open, so this is not its last.

  std::vector<Id> moved;
  for (std::size_t i = index + 1; i < thread.open.size() && !thread.open[i].resumed; ++i) {
    Call& call = calls_[moved.emplace_back(thread.open[i].call)];
    NodeKey key = calls_.tree.keys[call.node];
    key.parent = calls_[call.parent].node;
    call.node = calls_.tree.child(key, dictionary_);
  }
  announce(audience_, CallsMovedUp{{calls_, outer_index}, moved});
}

void Scopes::add_reference(Id call) {
  if (call != 0) ++calls_[call].references;
}

void Scopes::drop_reference(Id call) {
  while (call != 0 && --calls_[call].references == 0) {
    announce(audience_, CallClosed{{calls_, call}});
    calls_.unused.push_back(call);
    calls_[call].id = 0;
    call = std::exchange(calls_[call].parent, 0);
  }
}

void Scopes::capture(const Thread& thread, std::uint64_t context) {
  if (state_.captures
          .emplace(context, Capture{thread.call(), thread.charged_place(), false, thread.tag})
          .second) {
    add_reference(thread.call());
  }
}

// The first suspension only hands the call to its context, and a resumption follows at once.
void Scopes::suspend(Thread& thread, std::uint32_t serial, std::uint64_t context) {
  const std::size_t depth = depth_of(thread, serial);
  if (depth == 0 || thread.open[depth - 1].resumed) return;
  const Id index = thread.open[depth - 1].call;
  if (calls_[index].suspended) {
    calls_[index].concurrent = true;
    return leave_from(thread, depth - 1);
  }
  if (!state_.captures.emplace(context, Capture{index, {}, true}).second) return;
  add_reference(index);
  calls_[index].suspended = true;
  end(thread, serial, 0);
}

// The scopes of the tasks that a task was running leave with it. The thread's own stay.
void Scopes::leave_from(Thread& thread, std::size_t first) {
  for (std::size_t index = thread.open.size(); index-- > first;) {
    const OpenScope open = thread.open[index];
    if (open.resumed || !calls_[open.call].suspended) continue;
    calls_[open.call].overlaps = true;
    end(thread, open.serial, 0);
  }
}

// A task's bytes count in the scopes of whoever runs it now. Its row's path stays the first one.
void Scopes::move_under(Id index, Id parent) {
  Call& call = calls_[index];
  if (call.parent == parent) return;
  for (Id above = parent; above != 0; above = calls_[above].parent) {
    if (above == index) return;  // A worker that continues this call has resumed its task.
  }
  call.concurrent = call.overlaps = true;
  add_reference(parent);
  drop_reference(std::exchange(call.parent, parent));
}

void Scopes::resume(Thread& thread, std::uint64_t context) {
  const auto found = state_.captures.find(context);
  const Capture capture = found != state_.captures.end() ? found->second : Capture{};
  add_reference(capture.call);
  OpenScope open{.resumed = true, .charged = capture.place};
  if (capture.ends_call && capture.call != 0) {  // The call itself goes on here, and no worker.
    open = thread.open.empty() ? OpenScope{} : thread.open.back();
    open.resumed = false;
    Call& call = calls_[capture.call];
    if (call.thread != thread.id) call.concurrent = call.overlaps = true;
    move_under(capture.call, thread.call());
  }
  open.call = capture.call;
  open.serial = thread.next_serial++;
  thread.open.push_back(open);
}

void Scopes::release(std::uint64_t context, std::int64_t time) {
  const auto entry = state_.captures.extract(context);
  if (!entry) return;
  const Capture& capture = entry.mapped();
  if (capture.ends_call) announce(audience_, CallEnded{{calls_, capture.call}, time});
  drop_reference(capture.call);
}

void Scopes::link_forward(Thread& thread, std::uint64_t link) {
  constexpr std::size_t kMaxLinks = 262'144;
  if (!thread.open.empty()) thread.open.back().in_graph = true;
  age_links(kMaxLinks);
  // An op that makes no node shares its number with the next that does, which comes later.
  state_.links[0].insert_or_assign(link, thread.charged_place());
}

void Scopes::link_backward(Thread& thread, std::uint64_t link) {
  for (const auto& generation : state_.links) {
    const auto found = generation.find(link);
    if (found == generation.end()) continue;
    // The engine's own range around the node allocates too, when it sums gradients.
    const std::size_t depth = thread.open.size();
    for (std::size_t i = depth; i-- > 0 && i + 2 >= depth;) {
      const Id site = calls_.tree.keys[calls_[thread.open[i].call].node].site;
      if (dictionary_.sites[site].kind() != ScopeKind::kBackward) break;
      thread.open[i].actual = thread.place;
      thread.open[i].charged = found->second;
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
