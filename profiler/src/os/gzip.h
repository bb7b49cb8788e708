#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>

#include "os/zstd_reader.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib names it.

namespace opmem::os {

/// A small file can unpack to fill any disk.
inline constexpr std::uint64_t kMaxDecompressedBytes = std::uint64_t{2} << 30;

struct Decompressed {
  std::shared_ptr<void> mapping;
  std::span<const std::byte> bytes;
};

/// Whether the file's content begins as gzip's or zstd's does.
bool is_compressed(int descriptor) noexcept;

/// Reads a file once, from its start, and unpacks it on the way if it is packed. Methods throw
/// std::runtime_error.
class Decompressor {
 public:
  explicit Decompressor(const std::filesystem::path& path);
  /// Reads through a copy of the descriptor.
  explicit Decompressor(int descriptor);
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor();

  /// Returns the bytes read: 0 at the end.
  std::size_t read(std::span<std::byte> into);
  /// How much of the file on disk has been read: 0 to 1.
  double share_read() const;

 private:
  void adopt(int descriptor);

  int descriptor_ = -1;
  std::uint64_t size_ = 0;
  gzFile_s* packed_ = nullptr;  // It owns the descriptor.
  bool is_zstd_ = false;
  std::optional<ZstdReader> zstd_;  // From the first read: making it may throw.
};

/// Unpacks a file into a temporary one that has no name, and maps that. Throws std::runtime_error.
Decompressed decompress(int descriptor);

}  // namespace opmem::os
