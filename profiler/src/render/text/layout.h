// Fits text to a terminal's width. Exported, privately, for the `opmem` program.
#pragma once

#include <optional>

#include "strings/strings.h"

namespace opmem::report {

/// In columns. With none, the text goes to a file or a log, where a sentence stays on one line.
using Width = std::optional<std::size_t>;

/// The width that tables fit, also in a log.
OPMEM_API std::size_t table_width(Width width);

/// The printable text, cut to `width` columns with "..." at its front. A dotted name is cut at a
/// dot.
OPMEM_API std::string clip_front(std::string_view text, std::size_t width);

/// Breaks a printable text at spaces, and inside a word that is longer than a line.
std::vector<std::string> wrap(std::string_view text, std::size_t width);

/// Breaks the lines that are too long, and indents what follows each break.
OPMEM_API std::string fit_lines(std::string_view text, Width width);

/// Wraps a printable text, and indents each of its lines.
std::string indented(std::string_view text, std::size_t indent, std::size_t width);

/// Adds spaces up to `width` columns.
std::string padded(const std::string& text, std::size_t width);

/// One line of a printed view, with its label in a column of its own.
std::string labelled(std::string_view label, const std::string& text);

/// "1 block", "2 blocks".
std::string counted(std::int64_t count, std::string_view noun);

/// "gpt.py:30" for "/home/me/gpt.py:30", printable.
std::string short_line(std::string_view line);

/// One unit for a whole view, so that its figures compare at a glance.
class Unit {
 public:
  explicit Unit(std::int64_t bytes);

  const char* name() const { return name_; }
  std::string operator()(std::int64_t bytes) const;
  /// Whether it would print as zero.
  bool hides(std::int64_t bytes) const { return (*this)(bytes) == (*this)(0); }

 private:
  std::int64_t size_ = 1;
  const char* name_ = "B";
};

}  // namespace opmem::report
