#include "strings/strings.h"

#include <fmt/format.h>
#include <opmem/rows.h>
#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "strings/utf8.h"

namespace opmem {

std::string format_bytes(std::int64_t bytes) {
  constexpr double kStep = 1024;
  auto value = static_cast<double>(bytes);
  if (std::abs(value) < kStep) return fmt::format("{} B", bytes);
  for (const char* unit : {"KiB", "MiB"}) {
    value /= kStep;
    if (std::abs(value) < kStep) return fmt::format("{:.2f} {}", value, unit);
  }
  return fmt::format("{:.2f} GiB", value / kStep);
}

namespace report {
namespace {

using utf8::take_code_point;

bool is_control(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  const bool changes_direction = code == 0x061C || code == 0x200E || code == 0x200F ||
                                 (code >= 0x202A && code <= 0x202E) ||
                                 (code >= 0x2066 && code <= 0x2069);
  return changes_direction || category == UTF8PROC_CATEGORY_CC ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

// Removes what a reader sees as one character, and returns its width.
std::size_t take_grapheme(std::string_view& text) {
  constexpr std::int32_t kEmojiPresentation = 0xFE0F;
  const auto is_flag_half = [](std::int32_t code) { return code >= 0x1F1E6 && code <= 0x1F1FF; };
  const auto is_wide = [](std::int32_t code) { return utf8proc_charwidth(code) == 2; };

  std::int32_t previous = take_code_point(text);
  const bool starts_wide = is_wide(previous) || is_flag_half(previous);
  int width = starts_wide ? 2 : utf8proc_charwidth(previous);
  utf8proc_int32_t state = 0;
  for (std::string_view rest = text; !rest.empty(); text = rest) {
    const std::int32_t code = take_code_point(rest);
    if (code < 0 || utf8proc_grapheme_break_stateful(previous, code, &state)) break;
    // A wide character absorbs what joins it; after a narrow one, only marks take no room.
    if (!starts_wide) width += code == kEmojiPresentation ? 1 : utf8proc_charwidth(code);
    previous = code;
  }
  return static_cast<std::size_t>(width);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const char* const start = text.data();
    const std::int32_t code = take_code_point(text);
    if (code >= 0 && !is_control(code)) {
      result.append(start, text.data());
    } else if (code == '\n' || code == '\t' || code == '\r') {
      result += code == '\n' ? "\\n" : (code == '\t' ? "\\t" : "\\r");
    } else {
      result +=
          code > 0xFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\x{:02x}", std::abs(code));
    }
  }
  return result;
}

std::size_t display_width(std::string_view text) {
  if (std::all_of(text.begin(), text.end(), [](char c) { return c >= ' ' && c <= '~'; })) {
    return text.size();
  }
  std::size_t width = 0;
  while (!text.empty()) width += take_grapheme(text);
  return width;
}

std::string clip(std::string_view text, std::size_t width) {
  constexpr std::string_view kEllipsis = "...";
  std::string whole = printable(text);
  if (display_width(whole) <= std::max(width, kEllipsis.size())) return whole;
  std::string_view rest = whole;
  std::size_t kept = 0;
  for (std::size_t used = kEllipsis.size(); (used += take_grapheme(rest)) <= width;) {
    kept = whole.size() - rest.size();
  }
  return whole.substr(0, kept).append(kEllipsis);
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string Grid::str() const {
  std::vector<std::size_t> widths(aligns_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], display_width(row[i]));
    }
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string cell = row.empty() ? std::string(widths[i], '-') : row[i];
      const std::string padding(widths[i] - display_width(cell), ' ');
      line += aligns_[i] == Align::kLeft ? cell + padding : padding + cell;
      line += "  ";
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace report
}  // namespace opmem
