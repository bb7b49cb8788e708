#pragma once

#include <tsl/robin_map.h>

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "trace/hash.h"

namespace opmem::imports {

using TextId = std::uint32_t;

/// A file's distinct texts, numbered in order of first use. Id 0 is the empty text.
class Texts {
 public:
  Texts() { intern(""); }
  Texts(const Texts&) = delete;
  Texts(Texts&&) = default;  // NOLINT(performance-noexcept-move-constructor): a deque's can throw.

  TextId intern(std::string_view text) {
    if (const auto found = ids_.find(text); found != ids_.end()) return found->second;
    const auto id = static_cast<TextId>(texts_.size());
    ids_.emplace(texts_.emplace_back(text), id);
    return id;
  }
  std::string_view operator[](TextId id) const { return texts_[id]; }

  /// Lists of numbers are kept as their bytes.
  template <class Number>
  TextId intern_numbers(const std::vector<Number>& numbers) {
    return intern({reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)});
  }
  template <class Number>
  std::vector<Number> numbers(TextId id) const {
    std::vector<Number> numbers(texts_[id].size() / sizeof(Number));
    texts_[id].copy(reinterpret_cast<char*>(numbers.data()), numbers.size() * sizeof(Number));
    return numbers;
  }

 private:
  std::deque<std::string> texts_;  // They never move, since the keys below view them.
  tsl::robin_map<std::string_view, TextId, trace::Hash> ids_;
};

}  // namespace opmem::imports
