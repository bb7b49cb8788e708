#include "trace/stream_writer.h"

#include "os/threads.h"

namespace opmem::trace {

template <class Fill>
void StreamWriter::write_long(Kind kind, std::uint32_t argument, std::size_t words, Fill fill) {
  const auto length = static_cast<std::uint32_t>(std::min<std::size_t>(words, Header::kLong));
  const std::size_t head = length == Header::kLong ? 2 : 1;
  reserve(time_, head + words);
  Word* const start = &chunk_->words[length_];
  start[head - 1] = words;
  std::fill_n(start + head, words, 0);
  fill(start + head);
  if (is_ticketed(kind)) {  // As in write_ticketed.
    const std::uint64_t ticket = tickets_->fetch_add(1, std::memory_order_acq_rel);
    ticket_after_own_ = ticket + 1;
    argument = low_half(ticket);
  }
  start[0] = Header{kind, length, 0, argument}.pack();
  commit(head + words);
}

void StreamWriter::write_words(Kind kind, std::span<const Word> payload) {
  write_long(kind, 0, payload.size(),
             [&](Word* into) { std::copy(payload.begin(), payload.end(), into); });
}

void StreamWriter::define(const Definition& definition) {
  write_long(Kind::kDefine, 0, definition.words(), [&](Word* into) { definition.write(into); });
}

void StreamWriter::name_device(std::uint8_t number, std::string_view name) {
  write_long(Kind::kDevice, number, (name.size() + sizeof(Word) - 1) / sizeof(Word),
             [&](Word* into) { name.copy(reinterpret_cast<char*>(into), name.size()); });
}

void StreamWriter::add_to_checksum(std::size_t words) noexcept {
  checksum_.add(&chunk_->words[length_], words);
}

void StreamWriter::begin_chunk() {
  const os::SyscallGuard guard;
  const ChunkSupply::Fresh fresh = supply_->next_chunk(stream_);
  chunk_ = fresh.chunk;
  checksummed_ = fresh.checksummed;
  checksum_ = Checksum(*chunk_);
  length_ = 0;
}

void StreamWriter::write_clock() noexcept {
  chunk_->words[length_] = Header{Kind::kClock, 1, 0, 0}.pack();
  chunk_->words[length_ + 1] = static_cast<Word>(time_);
  commit(kClockWords);
}

}  // namespace opmem::trace
