// The chunk: a piece of one stream of records, laid out alike in memory and in a file.
#pragma once

#include <atomic>
#include <bit>
#include <span>
#include <utility>

#include "trace/hash.h"
#include "trace/records.h"

namespace opmem::trace {

static_assert(std::endian::native == std::endian::little, "traces are little-endian");

inline constexpr std::size_t kChunkBytes = std::size_t{64} * 1024;
inline constexpr std::size_t kChunkCapacity = kChunkBytes / sizeof(Word) - 3;

struct Chunk {
  /// Length in words | checksum << 32, or 0 in an unused chunk. Stored with release after the words
  /// that it covers, so a reader, or a file left by SIGKILL, never has half a record.
  Word commit;
  Word stream;
  Word sequence;  // The chunk's place in its stream, from 0.
  std::array<Word, kChunkCapacity> words;

  void publish(std::size_t length, std::uint32_t checksum) noexcept {
    std::atomic_ref(commit).store(pair(static_cast<std::uint32_t>(length), checksum),
                                  std::memory_order_release);
  }
  std::uint32_t length() noexcept {
    return low_half(std::atomic_ref(commit).load(std::memory_order_acquire));
  }
};
static_assert(sizeof(Chunk) == kChunkBytes);

/// A sum of word hashes keyed by position, so that appending a record costs only that record.
class Checksum {
 public:
  Checksum() = default;
  explicit Checksum(const Chunk& chunk)
      : seed_(hash_bytes(&chunk.stream, sizeof(Word), chunk.sequence)),
        sum_(high_half(seed_) | 1) {}  // Never 0, which marks an unused chunk.

  void add(const Word* words, std::size_t count) noexcept {
    auto [seed, sum] = std::pair(seed_, sum_);  // The words could alias the members.
    for (std::size_t i = 0; i < count; ++i) {
      sum += low_half(XXH3_64bits_withSeed(&words[i], sizeof(Word), ++seed));
    }
    seed_ = seed;
    sum_ = sum;
  }
  std::uint32_t value() const noexcept { return sum_; }

 private:
  std::uint64_t seed_ = 0;
  std::uint32_t sum_ = 0;
};

}  // namespace opmem::trace
