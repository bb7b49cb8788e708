// The calls that can still be charged, and the threads that they are open on.
#pragma once

#include "replay/decode/records.h"
#include "replay/resolve/call_tree.h"

namespace opmem::replay {

/// One call of a scope. It closes once it has ended and no child or worker can add to it.
struct Call {
  std::uint64_t id = 0;  // From 1, in order of beginning; 0 marks an unused entry.
  Id node = 0;
  Id parent = 0;
  std::uint32_t thread = 0;
  std::int64_t start = 0;
  std::uint64_t ticket = 0;  // The last one before it began.
  bool concurrent = false;   // It runs beside its parent, and takes none of that one's time.
  bool overlaps = false;     // It does not nest with the other calls of its thread.
  bool suspended = false;    // It has left its thread, and runs where it is resumed.

  /// How many things keep it from closing: its entries on threads, its captures and its children.
  std::uint32_t references = 0;

  void fields(auto& field) {
    field(1, id);
    field(2, node, kNodes);
    field(3, parent, kCalls);
    field(4, thread);
    field(5, start);
    field(6, concurrent);
    field(7, overlaps);
    field(8, suspended);
    field(9, ticket);
  }
};

struct Calls {
  CallTree tree;
  std::vector<Call> entries{1};  // Entry 0 stands for "no call".
  std::uint64_t last_id = 0;
  std::vector<Id> unused;

  const Call& operator[](Id index) const { return entries[index]; }
  Call& operator[](Id index) { return entries[index]; }
  const Node& node_of(Id index) const { return tree.nodes[entries[index].node]; }

  void fields(auto& field) {
    field(1, tree);
    field(2, entries);
    field(3, last_id);
  }
};

/// A pass overrules the scopes that it runs in, such as the step of an optimizer with a closure.
inline Phase phase_of(const Node& node, Pass pass) {
  if (pass == Pass::kNone || node.phase == Phase::kBackward) return node.phase;
  return pass == Pass::kInference ? Phase::kInference : Phase::kForward;
}

/// An entry on a thread's stack of scopes.
struct OpenScope {
  Id call = 0;
  std::uint32_t serial = 0;
  bool resumed = false;   // It continues a call, and did not begin one.
  bool in_graph = false;  // It is or is inside an op that autograd recorded.
  /// While the thread is at `actual`, its memory is charged to `charged`: the place of a backward
  /// op's forward op, or of a task's submission.
  Place actual = {};
  Place charged = {};

  void fields(auto& field) {
    field(1, call, kCalls);
    field(2, serial);
    field(3, resumed);
    field(4, in_graph);
    field(5, actual);
    field(6, charged);
  }
};

struct BlockAddress {
  Id device = 0;
  std::uint64_t address = 0;

  void fields(auto& field) {
    field(1, device, kDevices);
    field(2, address);
  }
};

/// The thread that writes a stream just now.
struct Thread {
  std::uint32_t id = 0;
  std::uint32_t next_serial = 0;
  Place place;
  Id tag = 0;
  std::uint64_t op_ticket = 0;  // That of the running op's first record about memory, or 0.
  std::vector<OpenScope> open;
  Pass pass = Pass::kNone;
  /// The last few that an op made with no role: autograd may yet record that op.
  std::vector<BlockAddress> roleless;
  std::uint64_t works_for = 0;       // A capture.
  std::optional<Scarcity> scarcity;  // For its next failure.

  Id call() const { return open.empty() ? 0 : open.back().call; }
  Place charged_place() const {
    return !open.empty() && open.back().actual == place ? open.back().charged : place;
  }
  void fields(auto& field) {
    field(1, id);
    field(2, next_serial);
    field(3, place);
    field(4, tag, kTags);
    field(5, op_ticket);
    field(6, open);
    field(7, pass);
    field(8, roleless);
    field(9, works_for);
    field(10, scarcity);
  }
};

/// A call that threads may resume.
struct Capture {
  Id call = 0;
  Place place = {};
  bool ends_call = false;  // Its release is the call's end.
  Id tag = 0;

  void fields(auto& field) {
    field(1, call, kCalls);
    field(2, place);
    field(3, ends_call);
    field(4, tag, kTags);
  }
};

}  // namespace opmem::replay
