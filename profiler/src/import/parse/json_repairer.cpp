#include "import/parse/json_repairer.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "strings/utf8.h"

namespace opmem::imports {
namespace {

bool is_letter(int unit) { return (unit >= 'a' && unit <= 'z') || (unit >= 'A' && unit <= 'Z'); }

// A Windows path may look escaped by chance, as in "torch\nn\functional.py(9): relu".
bool has_raw_backslashes(std::string_view text) {
  const bool is_path = text.find(".py(") != std::string_view::npos ||
                       (text.size() > 2 && text.substr(1, 2) == ":\\");
  const std::string_view escapes = is_path ? "\\\"/" : "\\\"/bfnrt";
  for (std::size_t at = 0; (at = text.find('\\', at)) != std::string_view::npos; at += 2) {
    const std::string_view rest = text.substr(at + 1, 5);
    const bool is_code = rest.size() == 5 && rest[0] == 'u' &&
                         rest.find_first_not_of("0123456789abcdefABCDEF", 1) == rest.npos;
    if (rest.empty() || (!is_code && escapes.find(rest[0]) == escapes.npos)) return true;
  }
  return false;
}

std::string escaped(std::string_view text) {
  const bool is_raw = has_raw_backslashes(text);
  std::string result;
  while (!text.empty()) {
    const char* const start = text.data();
    const std::int32_t code = utf8::take_code_point(text);
    if (code == '\\' && !is_raw) {
      result.append(start, 2);
      text.remove_prefix(1);
    } else if (code < 0) {
      result += fmt::format("\\\\x{:02x}", static_cast<unsigned char>(*start));
    } else if (code < ' ' || code == '"' || code == '\\') {
      result += fmt::format("\\u{:04x}", code);
    } else {
      result.append(start, text.data());
    }
  }
  return result;
}

}  // namespace

void JsonRepairer::fail_at_stretch() {
  throw trace::FormatError(
      fmt::format("its JSON has a single value or a gap of more than {} MiB", kMaxStretch >> 20));
}

JsonRepairer::JsonRepairer(Input& input)
    : input_(input), is_big_endian_(input.ahead().starts_with("\xFE\xFF")) {
  if (!is_big_endian_ && !input.ahead().starts_with("\xFF\xFE")) return;
  width_ = 2;
  drop();
}

bool JsonRepairer::mend_piece() {
  piece_.clear();
  given_ = 0;
  const int first = peek();
  if (first == kEnd) return false;
  if (first == '"') {
    mend_text();
  } else if (is_letter(first) || (first == '-' && is_letter(peek(1)))) {
    mend_word();
  } else {
    piece_ += static_cast<char>(std::min(first, 0xFF));
    drop();
  }
  return true;
}

void JsonRepairer::mend_word() {
  constexpr std::size_t kLongest = 16;
  do {
    piece_ += static_cast<char>(peek());
    drop();
  } while (piece_.size() < kLongest && is_letter(peek()));
  const std::string_view word = std::string_view(piece_).substr(piece_[0] == '-' ? 1 : 0);
  if (word == "inf" || word == "nan" || word == "Infinity" || word == "NaN") piece_ = "null";
}

void JsonRepairer::mend_text() {
  drop();
  bool is_plain = true;
  bool follows_backslash = false;
  int unit = peek();
  for (; unit != kEnd && (unit != '"' || !quote_ends_text(follows_backslash)); unit = peek()) {
    if (piece_.size() > kMaxStretch) fail_at_stretch();
    is_plain = is_plain && unit >= ' ' && unit < 0x80 && unit != '"' && unit != '\\';
    follows_backslash = unit == '\\' && !follows_backslash;
    if (width_ == 2 && unit >= 0x80) {
      take_wide_character();
    } else {
      piece_ += static_cast<char>(unit);
      drop();
    }
  }
  if (!is_plain) piece_ = escaped(piece_);
  piece_.insert(piece_.begin(), '"');
  if (unit == kEnd) return;
  piece_ += '"';
  drop();
}

void JsonRepairer::take_wide_character() {
  int code = peek();
  drop();
  if (code >> 10 == 0xD800 >> 10 && peek() >> 10 == 0xDC00 >> 10) {  // A surrogate pair.
    code = 0x10000 + ((code & 0x3FF) << 10) + (peek() & 0x3FF);
    drop();
  }
  std::array<utf8proc_uint8_t, 4> bytes{};
  piece_.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

// Both rules leave valid JSON as it is.
bool JsonRepairer::quote_ends_text(bool follows_backslash) {
  constexpr std::size_t kFarthest = 64;
  const auto past_spaces = [&](std::size_t at) {
    while (at < kFarthest && peek(at) != kEnd && peek(at) <= ' ') ++at;
    return at;
  };
  const std::size_t at = past_spaces(1);
  const int next = peek(at);
  if (!follows_backslash)
    return next <= ' ' || next == ',' || next == ':' || next == '}' || next == ']';
  // The backslash is the name's last character if the next key follows: `"a\", "pid": 1`.
  const std::size_t key = past_spaces(at + 1);
  return next == ',' && peek(key) == '"' && is_letter(peek(key + 1));
}

}  // namespace opmem::imports
