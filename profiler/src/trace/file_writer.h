#pragma once

#include <filesystem>

#include "trace/file_layout.h"

namespace opmem::trace {

/// Hands out the slots of a trace file, and keeps the file readable at every instant.
/// Methods throw std::runtime_error when the disk or the size limit allows no more.
class FileWriter {
 public:
  FileWriter(const std::filesystem::path& path, std::uint64_t max_bytes);

  /// How many chunks of events fit beside the two checkpoints.
  std::size_t event_slots() const { return max_slots_ - 2 * checkpoint_slots_; }

  /// An empty chunk, mapped. Its slot is in use until release().
  ChunkRef open_chunk(Word stream, std::uint64_t sequence);
  void release(std::uint32_t slot) { free_slots_.push_back(slot); }

  /// Slots that the newer checkpoint leaves unused, which events may take until the next is
  /// written.
  std::size_t spare_slots() const { return checkpoint_slots_ - slots_of_checkpoint_[1].size(); }

  /// Replaces the older checkpoint, in calls with the same bytes that each write at most `chunks`.
  /// Returns whether it is whole. Chunks from before the other one may then be released.
  bool write_checkpoint(std::string_view bytes, std::size_t chunks = SIZE_MAX);

  /// Tells readers that the profile went on without the file.
  void mark_ended_early() noexcept;

  /// Drops its own mappings, which keep the file locked.
  void unmap() noexcept;

  const std::shared_ptr<os::File>& file() const { return file_; }

 private:
  void grow();
  std::shared_ptr<Chunk> map(std::uint32_t slot);
  void write_header();

  std::shared_ptr<os::File> file_;
  // A mapping keeps the lock even if the program closes our descriptor, as a daemon does.
  std::shared_ptr<void> lock_holder_;
  std::shared_ptr<void> group_;  // The latest mapping. Its chunks share it.
  std::uint64_t group_start_ = 0;
  FileHeader header_;
  std::size_t max_slots_;
  std::size_t checkpoint_slots_;  // The share of each.
  std::vector<std::uint32_t> free_slots_;
  std::array<std::vector<std::uint32_t>, 2> slots_of_checkpoint_;
  std::vector<std::uint32_t> slots_of_unfinished_;
};

}  // namespace opmem::trace
