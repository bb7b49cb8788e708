#pragma once

#include <cstddef>
#include <span>
#include <vector>

struct ZSTD_DCtx_s;

namespace opmem::os {

/// Whether the file's content begins as zstd's does.
bool is_zstd(int descriptor) noexcept;

/// Unpacks a file from its descriptor's offset on. Methods throw std::runtime_error.
class ZstdReader {
 public:
  explicit ZstdReader(int descriptor);
  ZstdReader(const ZstdReader&) = delete;
  ZstdReader& operator=(const ZstdReader&) = delete;
  ~ZstdReader();

  /// Returns the bytes read: 0 at the end.
  std::size_t read(std::span<std::byte> into);

 private:
  int descriptor_;
  std::vector<std::byte> packed_;
  std::size_t held_ = 0;   // Of `packed_`,
  std::size_t taken_ = 0;  // and how much of that is unpacked.
  bool is_in_frame_ = false;
  ZSTD_DCtx_s* context_;
};

}  // namespace opmem::os
