#include "os/gzip.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <utility>
#include <vector>

namespace opmem::os {
namespace {

class TemporaryFile {
 public:
  TemporaryFile() : folder_(std::filesystem::temp_directory_path()) {
    std::string name = folder_ / "opmem-XXXXXX";
    descriptor_ = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor_ < 0) fail(errno);
    unlink(name.c_str());
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { close(descriptor_); }

  std::uint64_t size() const { return size_; }

  // Much of a trace is zeros, which take no disk as holes.
  void append(std::span<const std::byte> bytes) {
    const auto start = static_cast<off_t>(size_);
    size_ += bytes.size();
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size_ > limit.rlim_cur) fail(EFBIG);  // No SIGXFSZ.
    if (bytes[0] == std::byte{} &&
        std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0) {
      return;
    }
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), start);
    if (count != std::ssize(bytes)) fail(count < 0 ? errno : ENOSPC);
  }

  Decompressed map() const {
    const std::size_t length = size_ + 1;  // A mapping cannot be empty.
    if (ftruncate(descriptor_, static_cast<off_t>(size_)) != 0) fail(errno);
    void* const pages = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (pages == MAP_FAILED) fail(errno);
    return {{pages, [length](void* address) { munmap(address, length); }},
            {static_cast<const std::byte*>(pages), size_}};
  }

 private:
  [[noreturn]] void fail(int error) const {
    throw std::system_error(error, std::generic_category(),
                            "it cannot be unpacked in " + folder_.native());
  }

  std::filesystem::path folder_;
  int descriptor_ = -1;
  std::uint64_t size_ = 0;
};

bool is_gzipped(int descriptor) noexcept {
  std::array<unsigned char, 2> magic{};
  return pread(descriptor, magic.data(), magic.size(), 0) == 2 && magic[0] == 0x1f &&
         magic[1] == 0x8b;
}

}  // namespace

bool is_compressed(int descriptor) noexcept {
  return is_gzipped(descriptor) || is_zstd(descriptor);
}

// O_NONBLOCK: opening a pipe would otherwise wait for a writer.
Decompressor::Decompressor(const std::filesystem::path& path) {
  adopt(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

Decompressor::Decompressor(int descriptor) { adopt(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)); }

void Decompressor::adopt(int descriptor) {
  if (descriptor < 0) throw std::system_error(errno, std::generic_category());
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor);
    throw std::system_error(S_ISDIR(status.st_mode) ? EISDIR : ESPIPE, std::generic_category());
  }
  if (is_gzipped(descriptor) && (packed_ = gzdopen(descriptor, "r")) == nullptr) {
    const int error = errno;
    close(descriptor);
    throw std::system_error(error, std::generic_category(), "zlib cannot open it");
  }
  descriptor_ = descriptor;
  size_ = status.st_size;
  is_zstd_ = is_zstd(descriptor);
}

Decompressor::~Decompressor() {
  if (packed_ != nullptr) gzclose(packed_);
  if (packed_ == nullptr && descriptor_ >= 0) close(descriptor_);
}

std::size_t Decompressor::read(std::span<std::byte> into) {
  if (descriptor_ < 0) return 0;
  if (is_zstd_ && !zstd_) zstd_.emplace(descriptor_);
  if (zstd_) return zstd_->read(into);
  if (packed_ == nullptr) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor_, into.data(), into.size()));
    if (count < 0) throw std::system_error(errno, std::generic_category());
    return count;
  }
  const int count = gzread(packed_, into.data(), into.size());
  if (count > 0) return count;
  descriptor_ = -1;
  // Only gzclose tells a file that ends early from one that ends.
  if (gzclose(std::exchange(packed_, nullptr)) != Z_OK || count < 0) {
    throw std::runtime_error("its gzip data is damaged or cut short");
  }
  return 0;
}

double Decompressor::share_read() const {
  const auto offset = static_cast<std::uint64_t>(lseek(descriptor_, 0, SEEK_CUR));
  return offset >= size_ ? 1 : static_cast<double>(offset) / static_cast<double>(size_);
}

Decompressed decompress(int descriptor) {
  TemporaryFile output;
  Decompressor input(descriptor);
  std::vector<std::byte> piece(std::size_t{1} << 16);
  while (const std::size_t count = input.read(piece)) {
    if (output.size() + count > kMaxDecompressedBytes) {
      throw std::runtime_error(fmt::format("it unpacks to more than {} GiB: unpack it first",
                                           kMaxDecompressedBytes >> 30));
    }
    output.append(std::span(piece).first(count));
  }
  return output.map();
}

}  // namespace opmem::os
