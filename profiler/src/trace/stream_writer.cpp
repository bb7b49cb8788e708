#include "trace/stream_writer.h"

#include <cerrno>

namespace opmem::trace {

void StreamWriter::begin_chunk() {
  const int callers_errno = errno;  // free() promises to leave it alone.
  const ChunkSupply::Fresh fresh = supply_->next_chunk(stream_);
  errno = callers_errno;
  chunk_ = fresh.chunk;
  checksummed_ = fresh.checksummed;
  checksum_ = Checksum(*chunk_);
  length_ = 0;
}

void StreamWriter::write_clock() noexcept {
  chunk_->words[length_] = Header{Kind::kClock, 0, 0}.pack();
  chunk_->words[length_ + 1] = static_cast<Word>(time_);
  commit(kClockWords);
}

}  // namespace opmem::trace
