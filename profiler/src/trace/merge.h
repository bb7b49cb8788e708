// Reads the streams of a snapshot as one sequence of records.
#pragma once

#include <functional>
#include <queue>
#include <utility>

#include "trace/snapshot.h"

namespace opmem::trace {

/// Reads one stream from its cursor on, and moves the cursor.
class StreamReader {
 public:
  StreamReader(const Snapshot& snapshot, std::uint32_t stream, Cursor& cursor);

  /// Whether there is another record. A chunk that fails its checksum ends the stream.
  bool more() { return cursor_->offset < words_.size() || next_chunk(); }
  Header peek() const { return Header::unpack(words_[cursor_->offset]); }

  Record take() {
    const Header header = peek();
    const int fixed = payload_words(header.kind);
    const std::size_t payload = header.kind == Kind::kDefine ? header.argument : fixed;
    if (fixed < 0 || payload >= words_.size() - cursor_->offset) {
      throw FormatError("a record is malformed");
    }
    const Word* const start = words_.data() + cursor_->offset + 1;
    cursor_->offset += 1 + payload;
    cursor_->time = header.kind == Kind::kClock ? static_cast<std::int64_t>(*start)
                                                : cursor_->time + header.delay;
    return {header.kind, header.argument, cursor_->time, start};
  }

  bool damaged() const { return damaged_; }

 private:
  bool next_chunk();
  bool load(const ChunkRef& ref);

  const Snapshot* snapshot_;
  std::uint32_t stream_;
  Cursor* cursor_;
  std::span<const ChunkRef> unread_;
  std::span<const Word> words_;
  std::unique_ptr<Chunk> buffer_;
  bool started_ = false;
  bool damaged_ = false;
};

struct MergeResult {
  std::uint64_t skipped_tickets = 0;
  bool damaged = false;  // A chunk is missing or failed its checksum; reading stopped there.
};

/// Calls `visit(stream, record)` for each record after `position`, and moves it on. Ticketed
/// records come in ticket order, and the others as soon as their stream gets to them.
template <class Visit>
MergeResult merge(const Snapshot& snapshot, Position& position, Visit&& visit) {
  using Waiting = std::pair<std::uint64_t, std::uint32_t>;  // A ticket and its stream.
  std::priority_queue<Waiting, std::vector<Waiting>, std::greater<>> waiting;
  MergeResult result;

  position.streams.resize(std::max(position.streams.size(), snapshot.streams.size()));
  std::vector<StreamReader> readers;
  readers.reserve(snapshot.streams.size());

  // Reads until the stream ends or needs a ticket that is not the next.
  const auto run = [&](std::uint32_t stream, bool take_tickets) {
    StreamReader& reader = readers[stream];
    while (reader.more()) {
      if (const Header header = reader.peek(); is_ticketed(header.kind)) {
        const std::uint32_t ahead = header.argument - low_half(position.ticket);
        if (ahead != 0 || !take_tickets || position.ticket >= snapshot.ticket_limit) {
          waiting.emplace(position.ticket + ahead, stream);
          return;
        }
        ++position.ticket;
      }
      visit(stream, reader.take());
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
