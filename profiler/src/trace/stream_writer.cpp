#include "trace/stream_writer.h"

#include "os/threads.h"

namespace opmem::trace {

void StreamWriter::add_to_checksum(std::size_t words) noexcept {
  checksum_.add(&chunk_->words[length_], words);
}

void StreamWriter::begin_chunk() {
  const os::Unnoticed unnoticed;
  const ChunkSupply::Fresh fresh = supply_->next_chunk(stream_);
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
