// PyTorch has long written its traces with no escaping, so many are not quite JSON.
#pragma once

#include <string>

#include "import/parse/input.h"

namespace opmem::imports {

/// Gives an input's bytes as valid UTF-8 JSON, where they have one of PyTorch's faults: a text
/// with a raw backslash, quote, control character or stray byte, or a bare `inf` or `nan`, which
/// becomes `null`. Takes UTF-8, and UTF-16 with a byte-order mark.
class JsonRepairer {
 public:
  /// For one value, and for a gap between two.
  static constexpr std::uint64_t kMaxStretch = std::uint64_t{16} << 20;
  [[noreturn]] static void fail_at_stretch();

  explicit JsonRepairer(Input& input);

  bool has_byte() { return given_ < piece_.size() || mend_piece(); }
  /// These two need has_byte().
  char byte() const { return piece_[given_]; }
  void advance() { ++given_; }

 private:
  static constexpr int kEnd = -1;

  /// The code unit so many ahead, or kEnd.
  int peek(std::size_t ahead = 0) {
    if (!input_.has((ahead + 1) * width_)) return kEnd;
    const auto* const bytes =
        reinterpret_cast<const unsigned char*>(input_.ahead().data()) + ahead * width_;
    if (width_ == 1) return bytes[0];
    return is_big_endian_ ? bytes[0] << 8 | bytes[1] : bytes[1] << 8 | bytes[0];
  }
  void drop() { input_.take(width_); }

  bool mend_piece();
  void mend_word();
  void mend_text();
  void take_wide_character();
  bool quote_ends_text(bool follows_backslash);

  Input& input_;
  std::size_t width_ = 1;  // Of a code unit, in bytes.
  bool is_big_endian_ = false;
  std::string piece_;  // One text, word or other character.
  std::size_t given_ = 0;
};

}  // namespace opmem::imports
