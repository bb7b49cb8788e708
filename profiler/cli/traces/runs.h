// Tells apart the runs that were recorded into one folder.
#pragma once

#include <set>

#include "cli/traces/traces.h"

namespace opmem::cli {

using Rank = std::optional<std::int64_t>;

/// The processes of one `opmem run`, or of several that have different ranks, as one on each host
/// does. Traces that programs wrote by themselves count as one run.
struct Run {
  std::vector<const Outline*> traces;  // Heaviest first.
  std::string command;
  std::int64_t started = 0;  // In nanoseconds since 1970; 0 if unknown.
  std::size_t number = 0;    // From 1, the oldest.

  /// Includes "no rank" only if no process has a rank, since a launcher has none.
  std::set<Rank> ranks() const;
  /// "run 2 (2025-01-31 09:30:00, python train.py)".
  std::string label() const;
};

/// Oldest first. They point into `traces`.
std::vector<Run> runs_of(const std::vector<Outline>& traces);

}  // namespace opmem::cli
