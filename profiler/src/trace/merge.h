// Reads the streams of a snapshot as one sequence of records.
#pragma once

#include <functional>
#include <queue>
#include <utility>

#include "trace/snapshot.h"

namespace opmem::trace {

/// The unread records of one chunk. It is small, so that a loop keeps it in registers.
struct Records {
  const Word* next;
  const Word* end;
  std::int64_t time;  // Of the record before.

  bool empty() const { return next == end; }
  Header peek() const { return Header::unpack(*next); }

  Record take() {
    const Header header = Header::unpack(*next++);
    time += header.delay;
    if (header.length == 0) [[likely]]
      return {header.kind, header.argument, time, {}};
    const std::size_t length = header.length == Header::kLong && !empty() ? *next++ : header.length;
    if (length > static_cast<std::size_t>(end - next)) throw FormatError("a record is malformed");
    if (header.kind == Kind::kClock && length != 0) time = static_cast<std::int64_t>(*next);
    return {header.kind, header.argument, time, {std::exchange(next, next + length), length}};
  }
};

/// Reads one stream from its cursor on, and moves the cursor.
class StreamReader {
 public:
  StreamReader(const Snapshot& snapshot, std::uint32_t stream, Cursor& cursor);

  /// Whether there is another record. A chunk that fails its checksum ends the stream.
  bool more() { return cursor_->offset < words_.size() || next_chunk(); }
  Records unread() const {
    return {words_.data() + cursor_->offset, words_.data() + words_.size(), cursor_->time};
  }
  void skip_to(const Records& rest) {
    cursor_->offset = static_cast<std::uint32_t>(rest.next - words_.data());
    cursor_->time = rest.time;
  }

  bool damaged() const { return damaged_; }

 private:
  [[gnu::noinline]] bool next_chunk();
  bool load(const ChunkRef& ref);

  const Snapshot* snapshot_;
  std::uint32_t stream_;
  Cursor* cursor_;
  std::span<const ChunkRef> unread_;
  std::span<const Word> words_;
  std::unique_ptr<Chunk> buffer_;
  std::vector<Word> translated_;
  bool started_ = false;
  bool damaged_ = false;
};

struct MergeResult {
  std::uint64_t skipped_tickets = 0;
  bool damaged = false;  // A chunk is missing or failed its checksum; reading stopped there.
};

/// Reads each record after `position`, and moves it on. Ticketed records come in ticket order, and
/// the others as soon as their stream gets to them. Each run of one stream's records goes to the
/// function that `turn_to(stream)` returns.
template <class TurnTo>
MergeResult merge(const Snapshot& snapshot, Position& position, TurnTo&& turn_to) {
  using Waiting = std::pair<std::uint64_t, std::uint32_t>;  // A ticket and its stream.
  std::priority_queue<Waiting, std::vector<Waiting>, std::greater<>> waiting;
  MergeResult result;

  position.streams.resize(std::max(position.streams.size(), snapshot.streams.size()));
  std::vector<StreamReader> readers;
  readers.reserve(snapshot.streams.size());

  // Reads until the stream ends or needs a ticket that is not the next.
  const auto run = [&](std::uint32_t stream, bool take_tickets) -> void {
    StreamReader& reader = readers[stream];
    auto visit = turn_to(stream);
    const std::uint64_t limit = take_tickets ? snapshot.ticket_limit : 0;
    while (reader.more()) {
      Records records = reader.unread();
      while (!records.empty()) {
        if (const Header header = records.peek(); is_ticketed(header.kind)) {
          const std::uint32_t ahead = header.argument - low_half(position.ticket);
          if (ahead != 0 || position.ticket >= limit) [[unlikely]] {
            reader.skip_to(records);
            return waiting.emplace(position.ticket + ahead, stream);
          }
          ++position.ticket;
        }
        visit(records.take());
      }
      reader.skip_to(records);
    }
    result.damaged |= reader.damaged();
  };

  // Scopes first, in every stream: a ticketed record may end a scope that another stream began.
  for (std::uint32_t stream = 0; stream < snapshot.streams.size(); ++stream) {
    readers.emplace_back(snapshot, stream, position.streams[stream]);
    run(stream, false);
  }
  while (!waiting.empty()) {
    const auto [ticket, stream] = waiting.top();
    if (ticket >= snapshot.ticket_limit) break;
    if (ticket < position.ticket) throw FormatError("two records have one ticket");
    if (ticket > position.ticket) {
      if (!snapshot.skip_gaps || result.damaged) break;
      result.skipped_tickets += ticket - position.ticket;
      position.ticket = ticket;
    }
    waiting.pop();
    run(stream, true);
  }
  return result;
}

}  // namespace opmem::trace
