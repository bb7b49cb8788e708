// A trace file: a header, then slots that each hold one chunk.
#pragma once

#include "trace/snapshot.h"

namespace opmem::trace {

inline constexpr std::array<char, 8> kMagic = {'\x89', 'o', 'p', 'm', 'e', 'm', '\r', '\n'};
inline constexpr Word kFormatVersion = 2;

/// Streams are numbered from 0, one for each thread alive at once.
inline constexpr Word kMaxStreams = 1 << 16;

/// A checkpoint is cut into the chunks of a stream of its own.
constexpr Word checkpoint_stream(Word generation) { return Word{1} << 63 | generation; }

struct CheckpointEntry {
  Word generation = 0;  // From 1; 0 marks an unused entry.
  Word bytes = 0;       // 0 for the state at the start.
};

/// Always written whole, by one system call.
struct FileHeader {
  std::array<char, 8> magic = kMagic;
  Word version = kFormatVersion;
  Word slots = 0;
  Word ended_early = 0;  // 1 if the profile went on without the file.
  /// The older, then the newer. The file holds every chunk that follows either.
  std::array<CheckpointEntry, 2> checkpoints = {};
  Word checksum = 0;

  Word compute_checksum() const { return hash_bytes(this, offsetof(FileHeader, checksum)); }
};

/// The header has a chunk's room, so that slots are page-aligned with any page size up to 64 KiB.
constexpr std::uint64_t slot_offset(std::uint64_t slot) { return (slot + 1) * kChunkBytes; }

/// Reads a chunk of `stream`. False if its slot holds anything else by now, or it is damaged.
bool read_chunk(const os::File& file, Word stream, const ChunkRef& ref, Chunk& into);

}  // namespace opmem::trace
