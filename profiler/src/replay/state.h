// All that a replay knows. It grows with live blocks and distinct rows, never with events.
#pragma once

#include "replay/device_state.h"
#include "replay/steps.h"
#include "trace/snapshot.h"

namespace opmem::replay {

/// A call that is not yet in the tree: it is open, or workers may still add to it.
struct Call {
  std::uint64_t id = 0;  // From 1, in order of beginning; 0 marks a free entry.
  Id node = 0;
  Id parent = 0;   // An index into State::calls.
  Id pending = 0;  // Its first child, if that has its name and may prove to be its only one.
  std::uint32_t holds = 0;  // Being open, and each unsettled child, capture and guest.
  std::uint32_t children = 0;
  std::uint32_t thread = 0;
  bool on_worker = false;  // Its parent is another thread's.
  bool overlaps = false;   // It ended before a scope that began inside it.
  std::int64_t start = 0;
  Total total;
  Self self;
  std::array<std::int64_t, kSides> in_use = {};  // The most live bytes that it saw.
  Total covered;  // The outermost calls inside it that have its name and shapes.

  void fields(auto& archive) {
    archive(id, node, parent, pending, holds, children, thread, on_worker, overlaps, start, total,
            self, in_use, covered);
  }
};

/// An entry on a thread's stack of scopes.
struct OpenScope {
  Id call = 0;
  std::uint32_t serial = 0;
  bool guest = false;     // It continues a call, and did not begin one.
  bool in_graph = false;  // It is or is inside an op that autograd recorded.
  /// While the thread is at `actual`, its memory is charged to `charged`: the place of a backward
  /// op's forward op, or of a task's submission.
  Place actual = {};
  Place charged = {};

  void fields(auto& archive) { archive(call, serial, guest, in_graph, actual, charged); }
};

struct Stream {
  StreamIds ids;
  std::uint32_t thread = 0;
  std::uint32_t next_serial = 0;
  Place place;
  Id tag = 0;
  std::uint64_t op_ticket = 0;  // The running op's first ticket, or 0 if it has taken none.
  std::vector<OpenScope> open;

  Id call() const { return open.empty() ? 0 : open.back().call; }
  Place charged_place() const {
    return !open.empty() && open.back().actual == place ? open.back().charged : place;
  }
  void fields(auto& archive) { archive(ids, thread, next_serial, place, tag, op_ticket, open); }
};

/// The blocks of one origin and role that have been freed.
struct Freed {
  std::int64_t bytes = 0;
  std::int64_t blocks = 0;

  void fields(auto& archive) { archive(bytes, blocks); }
};

struct Capture {
  Id call = 0;
  Place place = {};

  void fields(auto& archive) { archive(call, place); }
};

/// Blocks that differ only in address and age, summed.
struct Holding {
  Block block;
  std::int64_t count = 0;

  void fields(auto& archive) { archive(block, count); }
};

struct Failure {
  std::int64_t requested = 0;
  std::int64_t repeats = 0;  // Earlier failures with the same origin.
  Moment moment;
  std::vector<Holding> held;

  void fields(auto& archive) { archive(requested, repeats, moment, held); }
};

struct RecordedWarning {
  std::string message;
  std::int64_t count = 0;

  void fields(auto& archive) { archive(message, count); }
};

/// What the replay itself noticed.
struct Anomalies {
  std::int64_t unknown_frees = 0;
  std::int64_t double_frees = 0;
  std::int64_t missed_frees = 0;
  std::int64_t unseen_blocks = 0;
  std::int64_t overlapping_scopes = 0;
  std::int64_t skipped_tickets = 0;

  void fields(auto& archive) {
    archive(unknown_frees, double_frees, missed_frees, unseen_blocks, overlapping_scopes,
            skipped_tickets);
  }
};

struct State {
  static constexpr std::size_t kMaxFailures = 8;

  trace::Position position;
  Dictionary dictionary;
  CallTree tree;
  Interned<Origin> origins;
  std::vector<std::int64_t> live_by_origin{0};
  std::vector<std::array<Freed, detail::kRoles>> freed_by_origin{1};

  std::vector<Call> calls{1};  // Entry 0 stands for "no call".
  std::vector<Id> free_calls;
  std::vector<Stream> streams;
  std::map<std::uint64_t, Capture> captures;
  /// The places of autograd nodes: the newer generation, then the older.
  std::array<tsl::robin_map<std::uint64_t, Place, FieldHash>, 2> links;

  std::map<std::int32_t, DeviceState> devices;  // By Device::index().
  Steps steps;
  std::vector<Failure> failures;  // The latest last.

  std::map<std::string, RecordedWarning> warnings;  // By kind.
  std::map<std::string, std::string> notes;
  Anomalies anomalies;
  std::uint64_t last_call_id = 0;
  std::int64_t events = 0;  // Scope begins and ends, allocs and frees.
  std::int64_t time = 0;    // Of the latest record.
  bool infers_roles = false;
  bool sees_all_threads = true;
  bool stopped = false;

  void fields(auto& archive) {
    archive(position.ticket, position.streams, dictionary, tree, origins, live_by_origin,
            freed_by_origin, calls, free_calls, streams, captures, links, devices, steps, failures,
            warnings, notes, anomalies, last_call_id, events, time, infers_roles, sees_all_threads,
            stopped);
  }
};

}  // namespace opmem::replay
