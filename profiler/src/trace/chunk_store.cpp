#include "trace/chunk_store.h"

#include <algorithm>
#include <utility>

namespace opmem::trace {
namespace {

// Of a checkpoint, for each chunk of events: a few milliseconds.
constexpr std::size_t kChunksWrittenAtOnce = 16;

std::uint64_t sequence_at(const Position& position, std::size_t stream) {
  return stream < position.streams.size() ? position.streams[stream].sequence : 0;
}

}  // namespace

ChunkStore::ChunkStore(const std::filesystem::path& path, std::uint64_t max_bytes)
    : capacity_(max_bytes / kChunkBytes) {
  if (path.empty()) return;
  try {
    writer_.emplace(path, max_bytes);
    file_ = writer_->file();
    capacity_ = writer_->event_slots();
  } catch (const std::runtime_error& error) {
    give_up_file(error);
  }
}

std::size_t ChunkStore::chunks_between_checkpoints() const {
  // A checkpoint keeps each stream's open chunk. With more threads than fit, a ring grows.
  const std::size_t room = capacity_ - std::min(streams_.size(), capacity_ * 3 / 4);
  // The ring also grows with a huge checkpoint, so that checkpoints cost amortized constant time
  // for each event.
  const std::size_t repaid = !writer_ && newer_.bytes ? newer_.bytes->size() / kChunkBytes : 0;
  return std::max(room / 2, repaid);
}

bool ChunkStore::is_due() const {
  return extra_limit_ ? extra_opened_ >= *extra_limit_
                      : opened_since_checkpoint_ >= chunks_between_checkpoints();
}

bool ChunkStore::needs_checkpoint() const {
  const std::lock_guard lock(mutex_);
  return !added_ && is_due();
}

void ChunkStore::expect_checkpoint() {
  const std::lock_guard lock(mutex_);
  grant_extra_chunks();
}

void ChunkStore::grant_extra_chunks() {
  if (extra_limit_) return;
  extra_limit_ =
      std::min(chunks_between_checkpoints() / 2, writer_ ? writer_->spare_slots() : SIZE_MAX);
}

std::optional<ChunkSupply::Fresh> ChunkStore::try_next_chunk(std::uint32_t stream) {
  const std::lock_guard lock(mutex_);
  if (added_) write_added(is_due() ? SIZE_MAX : kChunksWrittenAtOnce);
  if (is_due()) return std::nullopt;
  if (stream >= streams_.size()) streams_.resize(stream + 1);
  std::deque<Stored>& chunks = streams_[stream];
  if (!chunks.empty()) chunks.back().ref = current(chunks.back());
  const Stored& stored =
      chunks.emplace_back(open_chunk(stream, chunks.empty() ? 0 : chunks.back().ref.sequence + 1));
  ++(extra_limit_ ? extra_opened_ : opened_since_checkpoint_);
  return ChunkSupply::Fresh{stored.ref.memory.get(), stored.in_file};
}

ChunkStore::Stored ChunkStore::open_chunk(std::uint32_t stream, std::uint64_t sequence) {
  if (writer_) {
    try {
      return {writer_->open_chunk(stream, sequence), true};
    } catch (const std::runtime_error& error) {
      give_up_file(error);
    }
  }
  if (spare_.empty()) {
    spare_.push_back(std::static_pointer_cast<Chunk>(os::map_memory(kChunkBytes)));
    bytes_in_memory_.fetch_add(kChunkBytes, std::memory_order_relaxed);
  }
  std::shared_ptr<Chunk> chunk = std::move(spare_.back());
  spare_.pop_back();
  chunk->commit = 0;
  chunk->stream = stream;
  chunk->sequence = sequence;
  return {{.sequence = sequence, .memory = std::move(chunk)}, false};
}

void ChunkStore::give_up_file(const std::exception& cause) {
  if (writer_) writer_->mark_ended_early();
  writer_.reset();
  capacity_ = std::min(capacity_, kRingBytes / kChunkBytes);
  failure_ = cause.what();
}

void ChunkStore::add_checkpoint(std::string bytes, const Position& position) {
  Checkpoint added{std::make_shared<const std::string>(std::move(bytes)), position};
  const std::lock_guard lock(mutex_);
  added_ = std::move(added);
  grant_extra_chunks();
  write_added(kChunksWrittenAtOnce);
}

void ChunkStore::flush_checkpoint() {
  const std::lock_guard lock(mutex_);
  if (added_) write_added(SIZE_MAX);
}

void ChunkStore::write_added(std::size_t chunks) {
  if (writer_) {
    try {
      if (!writer_->write_checkpoint(*added_->bytes, chunks)) return;
    } catch (const std::runtime_error& error) {
      give_up_file(error);
    }
  }
  older_ = std::exchange(newer_, std::move(*added_));
  added_.reset();
  extra_limit_.reset();
  opened_since_checkpoint_ = std::exchange(extra_opened_, 0);
  drop_before(older_.position);
}

void ChunkStore::drop_before(const Position& position) {
  for (std::size_t stream = 0; stream < streams_.size(); ++stream) {
    std::deque<Stored>& chunks = streams_[stream];
    while (!chunks.empty() && chunks.front().ref.sequence < sequence_at(position, stream)) {
      Stored& stored = chunks.front();
      if (stored.in_file) {
        if (writer_) writer_->release(stored.ref.slot);
      } else if (stored.ref.memory.use_count() == 1) {  // Otherwise a report still reads it.
        // A copy updates the count, which orders this after the last reader; use_count() does not.
        spare_.push_back(stored.ref.memory);
      }
      chunks.pop_front();
    }
  }
}

ChunkRef ChunkStore::current(const Stored& stored) {
  ChunkRef ref = stored.ref;
  if (ref.memory) ref.length = ref.memory->length();
  return ref;
}

Snapshot ChunkStore::unread(const Position& position) {
  const std::lock_guard lock(mutex_);
  Snapshot snapshot;
  snapshot.file = file_;
  snapshot.streams.resize(streams_.size());
  for (std::size_t stream = 0; stream < streams_.size(); ++stream) {
    std::deque<Stored>& chunks = streams_[stream];
    if (chunks.empty()) continue;
    const std::size_t first = sequence_at(position, stream) - chunks.front().ref.sequence;
    for (std::size_t i = first; i < chunks.size(); ++i) {
      snapshot.streams[stream].push_back(current(chunks[i]));
    }
    unmap_before(chunks, first);
  }
  return snapshot;
}

void ChunkStore::unmap_full_chunks() {
  const std::lock_guard lock(mutex_);
  for (std::deque<Stored>& chunks : streams_) {
    if (!chunks.empty()) unmap_before(chunks, chunks.size() - 1);
  }
}

void ChunkStore::unmap_before(std::deque<Stored>& chunks, std::size_t index) {
  while (index-- > 0 && chunks[index].in_file && chunks[index].ref.memory)
    chunks[index].ref.memory.reset();
}

Snapshot ChunkStore::retained() const {
  const std::lock_guard lock(mutex_);
  Snapshot snapshot;
  snapshot.checkpoint = older_.bytes;
  snapshot.file = file_;
  for (const std::deque<Stored>& chunks : streams_) {
    std::vector<ChunkRef>& refs = snapshot.streams.emplace_back();
    for (const Stored& stored : chunks) {
      refs.push_back(current(stored));
      // Read from the file, where a chunk that has been reused meanwhile is noticed.
      if (stored.in_file) refs.back().memory.reset();
    }
  }
  return snapshot;
}

std::optional<std::string> ChunkStore::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, std::nullopt);
}

void ChunkStore::finish() {
  const std::lock_guard lock(mutex_);
  if (writer_) writer_->unmap();
  if (file_) file_->unlock();
}

void ChunkStore::abandon() noexcept {
  if (file_) file_->close();
}

}  // namespace opmem::trace
