// String functions that any layer may use. There are no sentences here.
// Exported, privately, for the `opmem` program.
#pragma once

#include <opmem/api.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace opmem::report {

/// Spells out whatever could move the cursor or reorder a line.
OPMEM_API std::string printable(std::string_view text);

/// The terminal columns that a printable text takes.
std::size_t display_width(std::string_view text);

/// The printable text, cut to `width` columns with "..." at its end.
OPMEM_API std::string clip(std::string_view text, std::size_t width);

/// "gpt.py:30" for "/home/me/gpt.py:30".
std::string_view base_name(std::string_view path);

/// "a, b, c".
OPMEM_API std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// Lays printable cells out in columns.
class OPMEM_API Grid {
 public:
  enum class Align { kLeft, kRight };

  explicit Grid(std::vector<Align> columns) : aligns_(std::move(columns)) {}

  void add(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }
  /// A line of dashes.
  void add_rule() { rows_.emplace_back(); }
  std::string str() const;

 private:
  std::vector<Align> aligns_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace opmem::report
