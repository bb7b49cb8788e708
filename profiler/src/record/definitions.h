#pragma once

#include <tsl/robin_map.h>

#include <cstring>
#include <vector>

#include "trace/stream_writer.h"

namespace opmem::record {

/// One stream's ids for names, shapes and stacks. Each is written to the stream on first use.
class Definitions {
 public:
  /// The limits for each type of definition. They bound memory when a program keeps making new
  /// names.
  static constexpr std::size_t kMaxCount = 131'072;
  /// Each frame of a stack that no other shares takes one definition.
  static constexpr std::size_t kMaxStackLinks = 1'048'576;
  static constexpr std::size_t kMaxBytes = std::size_t{16} << 20;

  /// The definition's id, or 0 if it is new and its type is at its limit. Essential ones, such as
  /// warnings, may exceed the limit slightly with `past_limit`.
  std::uint32_t intern(const trace::Definition& definition, trace::StreamWriter& writer,
                       bool past_limit = false);

  /// Its id if it was used lately, else 0. This is on the path of every scope.
  std::uint32_t recent(const trace::Definition& definition) const {
    const Entry entry = recent_[key_of(definition) % kRecent];
    return entry.id != 0 && is_at(entry, definition) ? entry.id : 0;
  }

  std::uint32_t last_id() const { return last_id_; }

 private:
  static constexpr std::size_t kRecent = 2048;

  struct Entry {
    std::uint32_t id;
    std::uint32_t offset;  // Into words_.
  };
  struct Usage {
    std::size_t count = 0;
    std::size_t bytes = 0;
  };

  // Calls `visit(offset)` for words that cover a text, the last of which may overlap.
  static void for_each_word(std::size_t size, auto visit) {
    for (std::size_t offset = 0; offset + sizeof(trace::Word) < size; offset += sizeof(trace::Word))
      visit(offset);
    visit(size - std::min(size, sizeof(trace::Word)));
  }

  static trace::Word word_at(std::string_view text, std::size_t offset) {
    trace::Word word = 0;
    if (text.size() >= sizeof word) {
      std::memcpy(&word, text.data() + offset, sizeof word);
    } else if (text.size() >= sizeof word / 2) {
      std::array<std::uint32_t, 2> ends = {};
      std::memcpy(ends.data(), text.data(), sizeof word / 2);
      std::memcpy(&ends[1], &text[text.size() - sizeof word / 2], sizeof word / 2);
      word = trace::pair(ends[0], ends[1]);
    } else {
      for (const char byte : text) word = word << 8 | static_cast<unsigned char>(byte);
    }
    return word;
  }

  // Hashes inline, a word at a time. For a short name, calling a hash function and memcmp costs
  // twice as much.
  static std::uint64_t key_of(const trace::Definition& definition) {
    std::uint64_t key = trace::mix(definition.head());
    for (const std::int64_t number : definition.numbers) key = trace::mix(key + number);
    for_each_word(definition.text.size(),
                  [&](std::size_t at) { key = trace::mix(key + word_at(definition.text, at)); });
    return key;
  }

  bool is_at(Entry entry, const trace::Definition& definition) const {
    const trace::Word* known = &words_[entry.offset];
    if (*known++ != definition.head()) return false;
    trace::Word difference = 0;
    for (const std::int64_t number : definition.numbers) difference |= *known++ ^ number;
    const std::string_view text(reinterpret_cast<const char*>(known), definition.text.size());
    for_each_word(text.size(), [&](std::size_t at) {
      difference |= word_at(text, at) ^ word_at(definition.text, at);
    });
    return difference == 0;
  }

  std::uint32_t add(std::uint64_t key, const trace::Definition& definition,
                    trace::StreamWriter& writer, bool past_limit);

  std::vector<trace::Word> words_;
  tsl::robin_map<std::uint64_t, Entry> entries_;
  std::array<Usage, trace::kDefinitionTypes> usage_;
  std::uint32_t last_id_ = 0;
  std::array<Entry, kRecent> recent_ = {};  // By key.
};

}  // namespace opmem::record
