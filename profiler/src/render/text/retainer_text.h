// Says why a retainer's blocks are alive, and what would free them.
#pragma once

#include <opmem/retainer.h>

#include "findings/retainers/retainer_facts.h"
#include "render/text/layout.h"

namespace opmem::report {

/// All of these are printable.
struct RetainerWords {
  std::string why;       ///< "views that use 0.5% of their blocks". It may be empty.
  std::string fix = {};  ///< "keep a .clone()". Empty for a plain reference, which may be meant.

  std::string both() const { return fix.empty() ? why : why + ": " + fix; }
};
RetainerWords retainer_words(const RetainerFacts& retainer);

/// The cells of a table, on the screen or the page.
struct RetainerRow {
  std::string path;
  std::string line;   // "train.py:31", or empty.
  std::string words;  // Why it keeps the blocks, what frees them, and who else holds them.
};
RetainerRow retainer_row(const RetainerFacts& retainer);

/// The first `most`, as far as they hold at least `least` bytes.
std::string retainer_table(std::span<const RetainerFacts> retainers, std::size_t most,
                           std::int64_t least, Width width);

Retainer public_retainer(const RetainerFacts& retainer);

}  // namespace opmem::report
