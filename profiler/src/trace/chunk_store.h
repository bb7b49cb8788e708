#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "trace/file_writer.h"
#include "trace/stream_writer.h"

namespace opmem::trace {

/// Owns a running profile's chunks, in a file or in memory, within a size limit. Thread-safe.
///
/// It keeps two checkpoints and every chunk since the older. Once half of the capacity has been
/// used since the newer, it hands out no chunk until a third is added. Chunks before the second are
/// then dropped.
class ChunkStore {
 public:
  /// The room in memory, where there is no file or it has failed.
  static constexpr std::size_t kRingBytes = std::size_t{32} << 20;

  /// If the file cannot be created, the store works in memory, and take_failure() says why.
  ChunkStore(const std::filesystem::path& path, std::uint64_t max_bytes);

  /// Begins the stream's next chunk, or returns nothing if a checkpoint must come first.
  std::optional<ChunkSupply::Fresh> try_next_chunk(std::uint32_t stream);
  bool needs_checkpoint() const;
  /// `position` is where the replay stood. It must have read every chunk that has a successor.
  void add_checkpoint(std::string bytes, const Position& position);

  /// The chunks from `position` on. Those before it leave memory if the file has them.
  Snapshot unread(const Position& position);
  /// The older checkpoint and all that follows it.
  Snapshot retained() const;

  /// The chunks that were ever made outside the file, which stay for reuse. Takes no lock.
  std::int64_t bytes_in_memory() const { return bytes_in_memory_.load(std::memory_order_relaxed); }

  /// Why writing the file failed. Returns it only once.
  std::optional<std::string> take_failure();
  /// No more will be written.
  void finish();
  /// In a forked child: lets go of the parent's file without touching it. Takes no lock.
  void abandon() noexcept;

 private:
  struct Stored {
    ChunkRef ref;
    bool in_file = false;
  };
  struct Checkpoint {
    std::shared_ptr<const std::string> bytes;
    Position position;
  };

  bool is_due() const;
  Stored open_chunk(std::uint32_t stream, std::uint64_t sequence);
  void give_up_file(const std::exception& cause);
  void drop_before(const Position& position);
  static ChunkRef current(const Stored& stored);

  mutable std::mutex mutex_;
  std::optional<FileWriter> writer_;
  std::shared_ptr<os::File> file_;  // Outlives a failed writer: earlier chunks are still in it.
  std::optional<std::string> failure_;
  std::size_t capacity_;  // In chunks.
  std::size_t opened_since_checkpoint_ = 0;
  std::vector<std::deque<Stored>> streams_;
  std::vector<std::shared_ptr<Chunk>> spare_;
  std::atomic<std::int64_t> bytes_in_memory_ = 0;  // A figure only.
  Checkpoint older_;
  Checkpoint newer_;
};

}  // namespace opmem::trace
