// What the analyses are told. An event lasts only for the call that it is passed to.
#pragma once

#include <span>

#include "replay/decode/model_records.h"
#include "replay/resolve/calls.h"
#include "replay/resolve/device_memory.h"

namespace opmem::replay {

/// An allocation, or a failed one, and the device's sums just then.
struct Moment {
  std::uint64_t ticket = 0;
  std::uint64_t op_ticket = 0;  // The first ticket of the op that was running.
  std::int64_t time = 0;
  std::int64_t step = 0;  // Steps completed.
  Id origin = 0;
  Ledger ledger;
  Pass pass = Pass::kNone;

  void fields(auto& field) {
    field(1, ticket);
    field(2, op_ticket);
    field(3, time);
    field(4, step);
    field(5, origin, kOrigins);
    field(6, ledger);
    field(7, pass);
  }
};

/// One of the calls that are not closed, or with index 0, none.
struct CallRef {
  const Calls& calls;
  Id index;

  const Call& operator*() const { return calls[index]; }
  const Call* operator->() const { return &calls[index]; }
  CallRef parent() const { return {calls, calls[index].parent}; }
};

/// What all events that change a device's live bytes have.
struct BlockChange {
  Id device;
  std::uint64_t address;
  const Block& block;
  const Ledger& ledger;  // After the change.
  std::uint64_t ticket;
  std::int64_t time;  // It never goes back on one device.
  CallRef call;       // The innermost that is open on the thread.
};

struct BlockBorn : BlockChange {
  Pass pass;
  std::uint64_t op_ticket;
  std::int64_t step;

  Moment moment() const { return {ticket, op_ticket, time, step, block.origin, ledger, pass}; }
  /// Until SetupEnded, a forward may yet prove to be the setup.
  Phase phase() const { return phase_of(call.calls.node_of(call.index), pass); }
};

struct BlockDied : BlockChange {
  Id stack;        // Where the thread is.
  bool was_freed;  // False if only another block at its address shows that it is gone.
};

/// `block` is the part of an earlier block that one of higher precedence is about to be born in.
struct BytesTaken : BlockChange {
  bool was_all_of_it;
  bool lives_on;  // One call made both, so they are one block, which keeps the earlier ticket.
};

/// A nested block came or went, which leaves the live bytes as they are.
struct NestedChanged : BlockChange {
  bool born;
  Id counted_in;  // The innermost of the open calls that were charged for the block around it.
};

/// A block that is older than the profile, and so has been live from its start.
struct BlockFound {
  Id device;
  std::uint64_t address;
  const Block& block;
};

/// An older block that was never found is freed.
struct UnseenFreed {
  Id device;
  std::int64_t size;
  CallRef call;
  std::uint64_t listed_at = 0;  // Its address, if it was among DeviceMemory::uncounted.
  std::int64_t time = 0;
};

struct BlockUsed {
  Id device;
  const Block& block;  // With the use's ticket and stack.
  CallRef call;
  std::uint64_t address = 0;
};

struct FactStated {
  const records::Fact& fact;
  const Thread& thread;
  CallRef call;
};

struct ArgumentsGiven {
  const records::Arguments& arguments;
  CallRef call;
};

/// The running op makes a node of autograd's graph, or runs one.
struct GraphLinked {
  std::uint64_t link;
  bool runs;
  CallRef call;
};

struct ModuleEntered {
  const records::EntersModule& call;
  const Thread& thread;
  std::int64_t time;
};

struct ModuleLeft {
  const records::LeavesModule& call;
  const Thread& thread;
  std::int64_t time;
};

struct BlockLabelled {
  Id device;
  const Block& block;
  Role role_before;
};

struct CallBegan {
  CallRef call;
};

struct CallEnded {
  CallRef call;
  std::int64_t time;
};

/// `outer` is about to end before the calls inside it, which have moved up to its parent.
struct CallsMovedUp {
  CallRef outer;
  std::span<const Id> inner;  // Outermost first.
};

/// Nothing more can be charged to it, and its index is about to be reused.
struct CallClosed {
  CallRef call;
};

/// A model runs for the first time, with no step or backward before it. All until now was setup.
struct SetupEnded {
  std::int64_t time;
};

struct StepEnded {
  std::int64_t number;
  /// It is the first of a kind that overrules the steps before it, which do not count after all.
  bool restarts;
  bool by_user;
  std::int64_t time;
  bool is_call = false;  // See RepeatedCalls.
};

struct ResidentSampled {
  const records::Resident& sample;
  const Ledger& ledger;  // The CPU's.
  std::int64_t steps;
};

struct FunctionCompiled {
  const records::Compiled& record;
  const Ledger& ledger;  // The CPU's.
  std::int64_t steps;
  Id stack;
};

/// A pool has taken memory from the system, or with a negative `change`, given it back.
struct SegmentChanged {
  Id device;
  std::uint64_t address;
  std::int64_t change;
  std::int64_t time = 0;
  bool expandable = false;  // See adapter::Segment.
  bool listed = false;
  SegmentUse use = {};
};

struct PoolsChanged {
  Id device;
  const Ledger& ledger;
};

/// The pools' latest totals are what they held when a profile began to watch them.
struct PoolsListed {
  Id device;
  const Ledger& ledger;
};

struct SystemSampled {
  const records::Sample& sample;
  const Ledger& ledger;
};

struct AllocationFailed {
  std::int64_t requested;
  const Moment& moment;
  const DeviceMemory& memory;
  std::optional<Scarcity> scarcity = {};
  Id device = 0;
};

struct ProcessState;

/// One record of a walk of the interpreter's objects.
struct WalkWent {
  const records::OfWalk& record;
  std::uint64_t ticket;
  const ProcessState& process;
};

/// Everyone who hears the events. replay.cpp defines it, so that this layer knows no analysis, and
/// yet a build that joins the files inlines them.
class Audience;
template <class Event>
void announce(Audience& audience, const Event& event);

}  // namespace opmem::replay
