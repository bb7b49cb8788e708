#include "trace/file_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "trace/version_1/translate.h"

namespace opmem::trace {
namespace {

using Streams = std::map<Word, std::vector<ChunkRef>>;

Streams index_slots(const os::File& file, Word slots, bool& damaged) {
  Streams streams;
  for (std::uint32_t slot = 0; slot < slots; ++slot) {
    std::array<Word, 3> head{};
    if (file.read(slot_offset(slot), std::as_writable_bytes(std::span(head))) < sizeof head) {
      damaged = true;
      break;
    }
    const auto [commit, stream, sequence] = head;
    if (commit == 0) continue;
    streams[stream].push_back({.sequence = sequence, .length = low_half(commit), .slot = slot});
  }
  for (auto& [stream, chunks] : streams) {
    std::sort(chunks.begin(), chunks.end(),
              [](const ChunkRef& a, const ChunkRef& b) { return a.sequence < b.sequence; });
  }
  return streams;
}

std::shared_ptr<const std::string> read_checkpoint(const os::File& file, Streams& streams,
                                                   const CheckpointEntry& entry) {
  if (entry.generation == 0) return nullptr;
  const Word stream = checkpoint_stream(entry.generation);
  const auto chunk = std::make_unique<Chunk>();
  std::string bytes;
  for (const ChunkRef& ref : streams[stream]) {
    if (!read_chunk(file, stream, ref, *chunk)) return nullptr;
    bytes.append(reinterpret_cast<const char*>(chunk->words.data()), ref.length * sizeof(Word));
  }
  if (bytes.size() < entry.bytes) return nullptr;
  bytes.resize(entry.bytes);
  return std::make_shared<const std::string>(std::move(bytes));
}

}  // namespace

FileHeader read_header(const os::File& file) {
  FileHeader header;
  const std::size_t size = file.read(0, std::as_writable_bytes(std::span(&header, 1)));
  if (size == 0) throw FormatError("the file is empty");
  if (header.magic != kMagic) {
    throw FormatError(
        "it is not an opmem trace, a PyTorch memory snapshot or a torch.profiler trace");
  }
  if (header.version > kFormatVersion) {
    throw FormatError(fmt::format(
        "it has format version {}, and this opmem reads up to version {}: upgrade opmem",
        header.version, kFormatVersion));
  }
  if (size < sizeof header) throw FormatError("it is cut short inside its header");
  if (header.checksum != header.compute_checksum()) throw FormatError("its header is damaged");
  return header;
}

bool has_ended_early(const os::File& file) {
  try {
    return read_header(file).ended_early != 0;
  } catch (const FormatError&) {
    return false;  // The writer may be changing it.
  }
}

OpenedFile open_file(const std::filesystem::path& path, From from) {
  const auto file = std::make_shared<const os::File>(os::File::open(path));
  OpenedFile opened;
  opened.has_writer = file->has_writer();
  const FileHeader header = read_header(*file);
  opened.ended_early = header.ended_early != 0;
  Streams streams = index_slots(*file, header.slots, opened.damaged);

  // A chunk whose stream or sequence is damaged is never reached by a reader, so each stream's
  // ends are checked here: that is where such a chunk sorts, unless it leaves a gap or a repeat.
  const auto chunk = std::make_unique<Chunk>();
  for (const auto& [stream, chunks] : streams) {
    for (const ChunkRef* ref : {&chunks.front(), &chunks.back()}) {
      opened.damaged |= !opened.has_writer && !read_chunk(*file, stream, *ref, *chunk);
    }
    for (std::size_t i = 1; i < chunks.size(); ++i) {
      opened.damaged |= chunks[i].sequence == chunks[i - 1].sequence;
    }
  }

  Snapshot& snapshot = opened.snapshot;
  auto [first, second] = header.checkpoints;
  if (from == From::kNewerCheckpoint) std::swap(first, second);
  snapshot.checkpoint = read_checkpoint(*file, streams, first);
  if (!snapshot.checkpoint) snapshot.checkpoint = read_checkpoint(*file, streams, second);
  if (!snapshot.checkpoint) throw FormatError("its checkpoints are damaged");
  snapshot.is_version_1 = header.version == 1;
  if (snapshot.is_version_1) {
    snapshot.checkpoint =
        std::make_shared<const std::string>(version_1::translate_checkpoint(*snapshot.checkpoint));
  }

  for (auto& [stream, chunks] : streams) {
    if (stream >= kMaxStreams) break;
    snapshot.streams.resize(stream + 1);
    snapshot.streams[stream] = std::move(chunks);
  }
  snapshot.file = file;
  snapshot.skip_gaps = !opened.has_writer && !opened.ended_early && !opened.damaged;
  return opened;
}

}  // namespace opmem::trace
