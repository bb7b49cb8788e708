#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace opmem::trace {

inline std::uint64_t hash_bytes(const void* bytes, std::size_t size, std::uint64_t seed = 0) {
  return size == 0 ? seed : XXH3_64bits_withSeed(bytes, size, seed);
}

/// Spreads one word over the low bits, for the tables that every event looks into.
constexpr std::uint64_t mix(std::uint64_t word) {
  word *= 0x9E3779B97F4A7C15;
  return word ^ word >> 32;
}

/// For hash tables: std::hash leaves the low bits of addresses and ids unmixed.
struct Hash {
  using is_transparent = void;

  std::size_t operator()(std::string_view text) const {
    return hash_bytes(text.data(), text.size());
  }

  template <class T>
  requires std::has_unique_object_representations_v<T> std::size_t operator()(const T& key) const {
    return XXH3_64bits(&key, sizeof key);
  }
};

}  // namespace opmem::trace
