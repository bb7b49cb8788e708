#pragma once

#include "trace/chunk.h"
#include "trace/definition.h"

namespace opmem::trace {

/// Where writers get their chunks.
class ChunkSupply {
 public:
  struct Fresh {
    Chunk* chunk;
    bool checksummed;  // Only a file needs checksums.
  };

  /// Ends the stream's current chunk and begins its next. May block; on a throw nothing changes.
  virtual Fresh next_chunk(std::uint32_t stream) = 0;

 protected:
  ~ChunkSupply() = default;
};

/// Appends records to one stream. Used by one thread at a time; it takes no lock and allocates
/// nothing except at the end of a chunk.
class StreamWriter {
 public:
  StreamWriter(ChunkSupply& supply, std::uint32_t stream, std::atomic<std::uint64_t>& tickets)
      : supply_(&supply), tickets_(&tickets), stream_(stream) {}

  std::uint32_t stream() const { return stream_; }

  template <Kind K>
  void write(std::int64_t time, std::uint32_t argument) {
    static_assert(!is_ticketed(K));
    const std::uint32_t delay = reserve(time, 1);
    chunk_->words[length_] = Header{K, 0, delay, argument}.pack();
    commit(1);
  }

  template <Kind K, class... Words>
  void write_ticketed(std::int64_t time, Words... payload) {
    static_assert(is_ticketed(K) && sizeof...(payload) < Header::kLong);
    const std::uint32_t delay = reserve(time, 1 + sizeof...(payload));
    // The replay waits for a ticket that is taken and not yet published, so nothing below blocks.
    // acq_rel: whoever sees a later ticket also sees this stream's earlier records.
    const std::uint64_t ticket = tickets_->fetch_add(1, std::memory_order_acq_rel);
    ticket_after_own_ = ticket + 1;
    Word* at = &chunk_->words[length_];
    *at = Header{K, sizeof...(payload), delay, low_half(ticket)}.pack();
    ((*++at = static_cast<Word>(payload)), ...);
    commit(1 + sizeof...(payload));
  }

  /// A ticketed record of any length, with the time of the one before.
  void write_words(Kind kind, std::span<const Word> payload);

  /// Whether another stream has taken a ticket since this one's last.
  bool is_behind() const { return tickets_->load(std::memory_order_relaxed) != ticket_after_own_; }

  void define(const Definition& definition);
  /// From here on, `number` in this stream's extents stands for the device with this name.
  void name_device(std::uint8_t number, std::string_view name);

 private:
  static constexpr std::size_t kClockWords = 2;
  static constexpr std::size_t kWordsAhead = 32;

  /// Makes room for a record, and returns its delay.
  std::uint32_t reserve(std::int64_t time, std::size_t words) {
    if (length_ + words + kClockWords > kChunkCapacity) [[unlikely]]
      begin_chunk();
    const std::int64_t delay = std::max<std::int64_t>(time - time_, 0);
    time_ += delay;
    if (delay <= Header::kMaxDelay) [[likely]]
      return static_cast<std::uint32_t>(delay);
    write_clock();
    return 0;
  }

  void commit(std::size_t words) noexcept {
    if (checksummed_) add_to_checksum(words);
    length_ += words;
    chunk_->publish(length_, checksum_.value());
    // Taking a ticket waits for all earlier stores, so none of them should miss the cache.
    __builtin_prefetch(&chunk_->words[std::min(length_ + kWordsAhead, kChunkCapacity - 1)], 1);
  }

  /// Writes a record of any length, whose words `fill` is given as zeros.
  template <class Fill>
  void write_long(Kind kind, std::uint32_t argument, std::size_t words, Fill fill);

  void add_to_checksum(std::size_t words) noexcept;
  void begin_chunk();
  void write_clock() noexcept;

  ChunkSupply* supply_;
  std::atomic<std::uint64_t>* tickets_;
  std::uint64_t ticket_after_own_ = 0;
  std::uint32_t stream_;
  bool checksummed_ = false;
  Chunk* chunk_ = nullptr;
  std::size_t length_ = kChunkCapacity;
  std::int64_t time_ = 0;
  Checksum checksum_;
};

}  // namespace opmem::trace
