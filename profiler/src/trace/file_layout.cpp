#include "trace/file_layout.h"

namespace opmem::trace {

bool read_chunk(const os::File& file, Word stream, const ChunkRef& ref, Chunk& into) {
  // A writer may be appending. What its commit word covers is in place before the second read.
  const std::span bytes = std::as_writable_bytes(std::span(&into, 1));
  constexpr std::size_t kHead = offsetof(Chunk, words);
  if (file.read(slot_offset(ref.slot), bytes.first(kHead)) != kHead) return false;
  const std::size_t length = low_half(into.commit);
  if (into.stream != stream || into.sequence != ref.sequence) return false;
  if (length < ref.length || length > kChunkCapacity) return false;

  const std::span body = bytes.subspan(kHead, length * sizeof(Word));
  if (file.read(slot_offset(ref.slot) + kHead, body) != body.size()) return false;
  Checksum checksum(into);
  checksum.add(into.words.data(), length);
  return checksum.value() == high_half(into.commit);
}

}  // namespace opmem::trace
