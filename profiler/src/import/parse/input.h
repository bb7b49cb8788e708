#pragma once

#include <cstring>
#include <string_view>
#include <vector>

#include "import/import.h"
#include "os/gzip.h"

namespace opmem::imports {

/// A file's bytes, unpacked, in order. It holds only a window of them.
class Input {
 public:
  static constexpr std::uint64_t kMaxBytes = std::uint64_t{64} << 30;

  Input(const std::filesystem::path& path, Progress progress)
      : file_(path), progress_(std::move(progress)) {}

  /// Some of the next bytes, which stay unread. Empty only at the end.
  std::string_view ahead() {
    has(1);
    return {next_, end_};
  }

  bool has(std::size_t count) {
    return static_cast<std::size_t>(end_ - next_) >= count || fill(count);
  }

  /// The view lasts until the next call. Throws trace::FormatError if the file ends first.
  std::string_view take(std::size_t count) {
    if (!has(count)) [[unlikely]]
      fail_at_end();
    next_ += count;
    return {next_ - count, count};
  }

  /// Little-endian.
  template <class Number>
  Number take() {
    Number number;
    std::memcpy(&number, take(sizeof number).data(), sizeof number);
    return number;
  }

  std::uint64_t offset() const { return filled_ - (end_ - next_); }

 private:
  [[gnu::noinline]] bool fill(std::size_t count);
  [[noreturn]] void fail_at_end() const;

  os::Decompressor file_;
  Progress progress_;
  std::vector<char> window_;
  const char* next_ = nullptr;
  const char* end_ = nullptr;
  std::uint64_t filled_ = 0;  // The offset of `end_`.
};

}  // namespace opmem::imports
