#pragma once

#include <span>

#include "replay/interned.h"

namespace opmem::replay {

/// Each origin's live bytes at evenly spaced steps. The spacing doubles as the run goes on, so the
/// marks cover all of it in bounded space.
struct Steps {
  static constexpr std::size_t kMaxMarks = 64;

  struct Mark {
    std::int64_t step = 0;
    std::vector<std::pair<Id, std::int64_t>> live;  // Origins that hold anything.

    void fields(auto& archive) { archive(step, live); }
  };

  std::int64_t count = 0;
  bool marked_by_user = false;
  std::int64_t spacing = 1;
  std::vector<Mark> marks;

  /// The user's first step drops any optimizer steps, and later ones are ignored.
  void add(bool by_user, std::span<const std::int64_t> live_by_origin);

  void fields(auto& archive) { archive(count, marked_by_user, spacing, marks); }
};

}  // namespace opmem::replay
