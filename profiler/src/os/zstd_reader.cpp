#include "os/zstd_reader.h"

#include <unistd.h>
#include <zstd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

namespace opmem::os {

bool is_zstd(int descriptor) noexcept {
  std::uint32_t magic = 0;
  return pread(descriptor, &magic, sizeof magic, 0) == sizeof magic &&
         (magic == ZSTD_MAGICNUMBER ||
          (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START);  // As pzstd begins.
}

ZstdReader::ZstdReader(int descriptor)
    : descriptor_(descriptor), packed_(std::size_t{1} << 16), context_(ZSTD_createDStream()) {
  if (context_ == nullptr) throw std::bad_alloc();
}

ZstdReader::~ZstdReader() { ZSTD_freeDStream(context_); }

std::size_t ZstdReader::read(std::span<std::byte> into) {
  ZSTD_outBuffer output{into.data(), into.size(), 0};
  while (output.pos == 0) {
    if (taken_ == held_) {
      const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor_, packed_.data(), packed_.size()));
      if (count < 0) throw std::system_error(errno, std::generic_category());
      held_ = count;
      taken_ = 0;
    }
    if (held_ == 0 && !is_in_frame_) break;
    ZSTD_inBuffer input{packed_.data(), held_, taken_};
    const std::size_t wanted = ZSTD_decompressStream(context_, &output, &input);
    taken_ = input.pos;
    is_in_frame_ = wanted != 0;
    if (ZSTD_isError(wanted) != 0 || (held_ == 0 && output.pos == 0))
      throw std::runtime_error("its zstd data is damaged or cut short");
  }
  return output.pos;
}

}  // namespace opmem::os
