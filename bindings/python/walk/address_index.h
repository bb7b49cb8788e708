// Numbers for addresses.
#pragma once

#include <tsl/robin_map.h>

#include <array>
#include <cstdint>

#include "pages.h"

namespace opmem::walk {

/// Neighbours in memory have neighbouring entries. Objects mostly refer to their neighbours, so
/// this misses the cache far less than a hash table does.
class AddressIndex {
 public:
  /// 0 at first, and valid until the next call. No two of the walk's objects are within 32 bytes.
  std::uint32_t& operator[](const void* object) {
    const auto address = reinterpret_cast<std::uintptr_t>(object);
    const std::uintptr_t page = address / kPage;
    Recent& recent = recent_[page % recent_.size()];
    if (recent.page != page) [[unlikely]]
      recent = {page, start_of(page)};
    return entries_[recent.start + address % kPage / kSpacing];
  }

  std::uint32_t find(const void* object) const {
    const auto address = reinterpret_cast<std::uintptr_t>(object);
    const auto start = starts_.find(address / kPage);
    return start == starts_.end() ? 0 : entries_[start->second + address % kPage / kSpacing];
  }

  void reserve(std::size_t objects) { entries_.reserve(8 * objects); }

 private:
  static constexpr std::uintptr_t kPage = 4096;
  static constexpr std::uintptr_t kSpacing = 32;

  struct Recent {
    std::uintptr_t page = 0;
    std::size_t start = 0;
  };
  struct PageHash {
    std::size_t operator()(std::uintptr_t page) const { return page * 0x9E3779B97F4A7C15 >> 32; }
  };

  std::size_t start_of(std::uintptr_t page) {
    const auto [start, is_new] = starts_.try_emplace(page, entries_.size());
    if (is_new) entries_.resize(entries_.size() + kPage / kSpacing);
    return start->second;
  }

  std::array<Recent, 1024> recent_ = {};
  tsl::robin_map<std::uintptr_t, std::size_t, PageHash> starts_;
  Table<std::uint32_t> entries_;
};

}  // namespace opmem::walk
