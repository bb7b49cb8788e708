#include "trace/file_tail.h"

#include <algorithm>

#include "trace/file_reader.h"
#include "trace/merge.h"

namespace opmem::trace {
namespace {

Cursor cursor_of(const Position& position, Word stream) {
  return stream < position.streams.size() ? position.streams[stream] : Cursor{};
}

}  // namespace

bool FileTail::read_head(std::uint32_t slot) {
  std::array<Word, 3> head{};
  if (file_->read(slot_offset(slot), std::as_writable_bytes(std::span(head))) < sizeof head) {
    throw FormatError("it is cut short");
  }
  const auto [commit, stream, sequence] = head;
  Slot& known = slots_[slot];
  const bool is_used = commit != 0 && stream < kMaxStreams;
  const bool is_same =
      known.is_used && is_used && known.stream == stream && known.chunk.sequence == sequence;
  // A chunk opened after one checkpoint is reused once the next checkpoint has become the older of
  // the two.
  if (!is_same) known = {.stream = stream, .is_used = is_used, .kept_until = generation_ + 2};
  known.chunk = {.sequence = sequence, .length = low_half(commit), .slot = slot};
  return is_same;
}

void FileTail::scan() {
  const FileHeader header = read_header(*file_);
  if (header.slots > file_->size() / kChunkBytes) throw FormatError("it is cut short");
  const Word generation = header.checkpoints[1].generation;
  slots_.resize(header.slots);
  for (std::uint32_t slot = 0; slot < slots_.size(); ++slot) {
    if (!slots_[slot].is_full || generation >= slots_[slot].kept_until) read_head(slot);
  }
  generation_ = generation;
}

std::map<Word, std::map<Word, std::uint32_t>> FileTail::slots_from(const Position& position) const {
  std::map<Word, std::map<Word, std::uint32_t>> streams;
  for (const Slot& slot : slots_) {
    if (slot.is_used && slot.chunk.sequence >= cursor_of(position, slot.stream).sequence) {
      streams[slot.stream][slot.chunk.sequence] = slot.chunk.slot;
    }
  }
  return streams;
}

std::uint64_t FileTail::ticket_reached(const Position& position) const {
  std::uint64_t reached = position.ticket;
  const auto chunk = std::make_unique<Chunk>();
  for (const auto& [stream, slots] : slots_from(position)) {
    const Cursor cursor = cursor_of(position, stream);
    bool found = false;
    for (auto last = slots.rbegin(); last != slots.rend() && !found; ++last) {
      const ChunkRef& ref = slots_[last->second].chunk;
      const std::uint32_t begin = ref.sequence == cursor.sequence ? cursor.offset : 0;
      if (ref.length <= begin || !read_chunk(*file_, stream, ref, *chunk)) continue;
      for (Records rest{chunk->words.data() + begin, chunk->words.data() + ref.length, 0};
           !rest.empty(); rest.take()) {
        if (!is_ticketed(rest.peek().kind)) continue;
        const std::uint32_t ahead = rest.peek().argument - low_half(position.ticket);
        reached = std::max(reached, position.ticket + ahead + 1);
        found = true;
      }
    }
  }
  return reached;
}

std::optional<Snapshot> FileTail::after(const Position& position) {
  Snapshot snapshot;
  snapshot.file = file_;
  scan();
  // The heads are read one after another. Only a later scan is sure to hold all that came before a
  // ticket in other streams, such as the beginning of a scope that it ends.
  snapshot.ticket_limit = ticket_reached(position);
  scan();

  for (const auto& [stream, slots] : slots_from(position)) {
    const Cursor cursor = cursor_of(position, stream);
    if (slots.begin()->first != cursor.sequence) return std::nullopt;
    snapshot.streams.resize(stream + 1);
    std::vector<ChunkRef>& chunks = snapshot.streams[stream];
    for (const auto& [sequence, slot] : slots) {
      const bool has_next = slots.contains(sequence + 1);
      if (has_next && !slots_[slot].is_full) {
        if (!read_head(slot)) return std::nullopt;
        slots_[slot].is_full = true;
      }
      chunks.push_back(slots_[slot].chunk);
      if (!has_next) break;  // The writer may have put it in a slot that the scan had passed.
    }
    if (chunks.size() == 1 && chunks[0].length == cursor.offset) chunks.clear();
  }
  return snapshot;
}

}  // namespace opmem::trace
