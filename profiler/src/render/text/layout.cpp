#include "render/text/layout.h"

#include <fmt/core.h>

#include <algorithm>

namespace opmem::report {
namespace {

constexpr std::size_t kNarrowestScreen = 40;
constexpr std::size_t kWidthOfLogs = 120;
constexpr std::size_t kLabelWidth = 9;  // See labelled().

std::size_t after_code_point(std::string_view text, std::size_t at) {
  do ++at;
  while (at < text.size() && (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80U);
  return at;
}

// The bytes of the longest start that fits, which is at least one code point.
std::size_t fitting_bytes(std::string_view text, std::size_t width) {
  std::size_t end = 0;
  for (std::size_t used = 0; end < text.size();) {
    const std::size_t next = after_code_point(text, end);
    used += display_width(text.substr(end, next - end));
    if (used > width && end != 0) break;
    end = next;
  }
  return end;
}

// Removes a line's worth from the front of `text`.
std::string_view take_line(std::string_view& text, std::size_t width) {
  std::size_t end = fitting_bytes(text, width);
  if (end < text.size()) {
    const std::size_t space = text.rfind(' ', end);
    if (space != std::string_view::npos && space > text.find_first_not_of(' ')) end = space;
  }
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(std::min(text.find_first_not_of(' ', end), text.size()));
  return line.substr(0, line.find_last_not_of(' ') + 1);
}

std::size_t hanging_indent(std::string_view line) {
  const bool has_label = line.size() > kLabelWidth && line[0] != ' ' && line[kLabelWidth] != ' ' &&
                         line.find_first_not_of(' ', line.find(' ')) == kLabelWidth;
  return has_label ? kLabelWidth : std::min(line.find_first_not_of(' '), kLabelWidth) + 2;
}

}  // namespace

std::size_t table_width(Width width) {
  return std::max(width.value_or(kWidthOfLogs), kNarrowestScreen);
}

std::string clip_front(std::string_view text, std::size_t width) {
  constexpr std::string_view kEllipsis = "...";
  std::string whole = printable(text);
  if (display_width(whole) <= std::max(width, kEllipsis.size())) return whole;
  const std::size_t room = width - std::min(width, kEllipsis.size());
  std::size_t start = whole.size();
  for (std::size_t used = 0; start > 0;) {
    std::size_t earlier = start - 1;
    while (earlier > 0 && (static_cast<unsigned char>(whole[earlier]) & 0xC0U) == 0x80U) --earlier;
    used += display_width(std::string_view(whole).substr(earlier, start - earlier));
    if (used > room) break;
    start = earlier;
  }
  const std::size_t dot = whole.find('.', start - std::min<std::size_t>(start, 1));
  const bool is_source_line = whole.find(':', start) != std::string::npos;
  if (!is_source_line && dot != std::string::npos && whole.size() - dot > room / 2) start = dot + 1;
  return std::string(kEllipsis) + whole.substr(start);
}

std::vector<std::string> wrap(std::string_view text, std::size_t width) {
  std::vector<std::string> lines;
  do lines.emplace_back(take_line(text, width));
  while (!text.empty());
  return lines;
}

std::string fit_lines(std::string_view text, Width width) {
  if (!width) return std::string(text);
  const std::size_t columns = table_width(width);
  std::string fitted;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    std::string_view line = text.substr(0, end);
    const std::size_t indent = hanging_indent(line);
    fitted += take_line(line, columns);
    while (!line.empty()) {
      fitted.append("\n").append(indent, ' ').append(take_line(line, columns - indent));
    }
    if (end < text.size()) fitted += '\n';
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return fitted;
}

std::string indented(std::string_view text, std::size_t indent, std::size_t width) {
  std::string lines;
  for (const std::string& line : wrap(text, width - indent))
    lines += std::string(indent, ' ') + line + '\n';
  return lines;
}

std::string padded(const std::string& text, std::size_t width) {
  return text + std::string(width - std::min(width, display_width(text)), ' ');
}

std::string labelled(std::string_view label, const std::string& text) {
  return fmt::format("{:<{}} {}\n", label, kLabelWidth - 1, text);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string short_line(std::string_view line) { return printable(base_name(line)); }

Unit::Unit(std::int64_t bytes) {
  for (const char* name : {"KiB", "MiB", "GiB"}) {
    if (bytes < size_ * (size_ < 1024 * 1024 ? 1024 : 10 * 1024)) break;
    size_ *= 1024;
    name_ = name;
  }
}

std::string Unit::operator()(std::int64_t bytes) const {
  if (size_ == 1) return std::to_string(bytes);
  return fmt::format("{:.1f}", static_cast<double>(bytes) / static_cast<double>(size_));
}

}  // namespace opmem::report
