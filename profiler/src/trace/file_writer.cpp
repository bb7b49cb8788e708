#include "trace/file_writer.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace opmem::trace {
namespace {

// Between a framework's ops the caches are cold, and each system call costs tens of microseconds.
// So all but a small file's slots are added, and mapped, in groups.
constexpr std::size_t kGroupBytes = 8 * kChunkBytes;

std::size_t group_bytes(std::uint64_t offset) {
  return offset < 8 * kGroupBytes ? kChunkBytes : kGroupBytes;
}

}  // namespace

FileWriter::FileWriter(const std::filesystem::path& path, std::uint64_t max_bytes)
    : file_(std::make_shared<os::File>(os::File::create(path))),
      max_slots_(max_bytes / kChunkBytes - 1),
      checkpoint_slots_(max_slots_ / 4) {
  header_.checkpoints[1].generation = 1;
  try {
    write_header();
    lock_holder_ = file_->map(0, sizeof header_);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove(path, ignored);
    throw;
  }
}

void FileWriter::grow() {
  if (header_.slots == max_slots_) {
    throw std::runtime_error("there are too many threads for its size limit");
  }
  const std::uint64_t start = slot_offset(header_.slots);
  const std::size_t count = std::min(group_bytes(start) / kChunkBytes, max_slots_ - header_.slots);
  file_->reserve(start, count * kChunkBytes);
  // One write brings its pages in more cheaply than a fault for each.
  static constinit std::array<std::byte, kGroupBytes> zeros{};
  file_->write(start, std::span(zeros).first(count * kChunkBytes));
  header_.slots += count;
  for (std::size_t back = 1; back <= count; ++back)
    release(static_cast<std::uint32_t>(header_.slots - back));
  write_header();
}

std::shared_ptr<Chunk> FileWriter::map(std::uint32_t slot) {
  const std::uint64_t offset = slot_offset(slot);
  const std::uint64_t start = offset - offset % group_bytes(offset);
  if (!group_ || group_start_ != start) group_ = file_->map(start, group_bytes(offset));
  group_start_ = start;
  return {group_, static_cast<Chunk*>(group_.get()) + (offset - start) / kChunkBytes};
}

ChunkRef FileWriter::open_chunk(Word stream, std::uint64_t sequence) {
  if (free_slots_.empty()) grow();
  const std::uint32_t slot = free_slots_.back();
  std::shared_ptr<Chunk> chunk = map(slot);
  free_slots_.pop_back();

  chunk->publish(0, 0);  // Marks it unused while it moves to another stream.
  std::atomic_ref(chunk->stream).store(stream, std::memory_order_release);
  std::atomic_ref(chunk->sequence).store(sequence, std::memory_order_release);
  chunk->publish(0, Checksum(*chunk).value());
  return {.sequence = sequence, .memory = std::move(chunk), .slot = slot};
}

bool FileWriter::write_checkpoint(std::string_view bytes, std::size_t chunks) {
  constexpr std::size_t kPiece = kChunkCapacity * sizeof(Word);
  if (bytes.size() > checkpoint_slots_ * kPiece) {
    throw std::runtime_error("its live blocks and rows outgrew a quarter of its size limit");
  }
  auto& [older, newer] = header_.checkpoints;
  std::vector<std::uint32_t>& slots = slots_of_unfinished_;
  if (slots.empty()) {
    older = {};
    write_header();
    for (const std::uint32_t slot : std::exchange(slots_of_checkpoint_[0], {})) release(slot);
    slots.reserve(bytes.size() / kPiece + 1);
  }

  const CheckpointEntry entry{newer.generation + 1, bytes.size()};
  for (std::size_t start = slots.size() * kPiece; start < bytes.size(); start += kPiece) {
    if (chunks-- == 0) return false;
    const std::string_view piece = bytes.substr(start, kPiece);
    const ChunkRef ref = open_chunk(checkpoint_stream(entry.generation), slots.size());
    slots.push_back(ref.slot);
    const std::size_t length = (piece.size() + sizeof(Word) - 1) / sizeof(Word);
    std::memcpy(ref.memory->words.data(), piece.data(), piece.size());
    Checksum checksum(*ref.memory);
    checksum.add(ref.memory->words.data(), length);
    ref.memory->publish(length, checksum.value());
  }

  header_.checkpoints = {newer, entry};
  slots_of_checkpoint_ = {std::move(slots_of_checkpoint_[1]), std::exchange(slots, {})};
  write_header();
  return true;
}

void FileWriter::unmap() noexcept {
  lock_holder_.reset();
  group_.reset();
}

void FileWriter::mark_ended_early() noexcept {
  header_.ended_early = 1;
  try {
    write_header();
  } catch (const std::exception&) {
    // Readers still see that the trace has no stop record.
  }
}

void FileWriter::write_header() {
  header_.checksum = header_.compute_checksum();
  file_->write(0, std::as_bytes(std::span(&header_, 1)));
}

}  // namespace opmem::trace
