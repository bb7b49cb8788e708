// The table that a fix edits: bytes, each for a span of time. The peak is its highest sum.
#pragma once

#include "findings/advice/program.h"

namespace opmem::report::advice {

struct Span {
  std::int64_t size = 0;
  Tick born = 0;
  Tick died = 0;
  Index life = 0;  // The block that it is or recomputes; 0 for other bytes that a fix adds.
};

/// It begins with a span for each of the history's lives, at the same index.
using Spans = std::vector<Span>;

Spans spans_of(const History& history);

struct Highest {
  std::int64_t bytes = 0;
  Tick tick = 0;  // The first with that sum.
};

Highest highest_of(const Spans& spans);

/// Blocks that a fix lets die sooner.
struct Deaths {
  std::vector<std::pair<Index, Tick>> sooner;
  std::int64_t bytes = 0;

  /// Does nothing if the block dies by then already.
  void add(const Program& program, Index life, Tick tick);
  /// Also frees the blocks that the same origins made in steps which the history leaves out.
  void add_inherited(const Program& program);
  void operator()(Spans& spans) const;
};

}  // namespace opmem::report::advice
