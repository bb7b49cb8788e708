#include "trace/merge.h"

#include "trace/file_layout.h"
#include "trace/version_1/translate.h"

namespace opmem::trace {

StreamReader::StreamReader(const Snapshot& snapshot, std::uint32_t stream, Cursor& cursor)
    : snapshot_(&snapshot), stream_(stream), cursor_(&cursor), unread_(snapshot.streams[stream]) {
  while (!unread_.empty() && unread_.front().sequence < cursor.sequence) {
    unread_ = unread_.subspan(1);
  }
}

bool StreamReader::next_chunk() {
  while (!unread_.empty() && !damaged_) {
    const ChunkRef& ref = unread_.front();
    unread_ = unread_.subspan(1);
    // The cursor stays at the end of a stream's last chunk, which may yet grow.
    if (std::exchange(started_, true)) *cursor_ = {cursor_->sequence + 1, 0, cursor_->time};
    words_ = {};
    damaged_ = ref.sequence != cursor_->sequence || ref.length < cursor_->offset || !load(ref);
    if (cursor_->offset < words_.size()) return true;
  }
  return false;
}

bool StreamReader::load(const ChunkRef& ref) {
  const Chunk* chunk = ref.memory.get();
  if (chunk == nullptr) {
    if (!buffer_) buffer_ = std::make_unique<Chunk>();
    if (!read_chunk(*snapshot_->file, stream_, ref, *buffer_)) return false;
    chunk = buffer_.get();
  }
  if (snapshot_->on_read) snapshot_->on_read();
  words_ = {chunk->words.data(), ref.length};
  if (snapshot_->is_version_1) {
    const auto unread = words_.subspan(std::exchange(cursor_->offset, 0));
    words_ = translated_ = version_1::translate_records(unread, cursor_->time);
  }
  return true;
}

}  // namespace opmem::trace
