#pragma once

#include <tsl/robin_map.h>

#include <vector>

#include "trace/stream_writer.h"

namespace opmem::record {

/// One stream's ids for names, shapes and stacks. Each is written to the stream on first use.
class Definitions {
 public:
  /// The limits for each type of definition, which bound memory when names are ever new.
  static constexpr std::size_t kMaxCount = 131'072;
  static constexpr std::size_t kMaxBytes = std::size_t{16} << 20;

  /// The definition's id, or 0 if it is new and its type is at its limit. What must be said even
  /// then, such as a warning, may go `past_limit` by a little.
  std::uint32_t intern(const trace::Definition& definition, trace::StreamWriter& writer,
                       bool past_limit = false) {
    std::uint64_t key = trace::hash_bytes(definition.text.data(), definition.text.size(),
                                          definition.head() * kSpread);
    key = trace::hash_bytes(definition.numbers.data(), definition.numbers.size_bytes(), key);
    for (key ^= key >> 32;; ++key) {  // Definitions whose hashes collide take the next key.
      const auto found = entries_.find(key);
      if (found == entries_.end()) return add(key, definition, writer, past_limit);
      const auto known = trace::Definition::view(&words_[found->second.offset]);
      if (known.head() == definition.head() && known.text == definition.text &&
          std::equal(known.numbers.begin(), known.numbers.end(), definition.numbers.begin())) {
        return found->second.id;
      }
    }
  }

  std::uint32_t last_id() const { return last_id_; }

 private:
  static constexpr std::uint64_t kSpread = 0x9E3779B97F4A7C15;

  struct Entry {
    std::uint32_t id;
    std::uint32_t offset;  // Into words_.
  };
  struct Usage {
    std::size_t count = 0;
    std::size_t bytes = 0;
  };

  std::uint32_t add(std::uint64_t key, const trace::Definition& definition,
                    trace::StreamWriter& writer, bool past_limit);

  tsl::robin_map<std::uint64_t, Entry> entries_;
  std::vector<trace::Word> words_;
  std::array<Usage, trace::kDefinitionTypes> usage_;
  std::uint32_t last_id_ = 0;
};

}  // namespace opmem::record
