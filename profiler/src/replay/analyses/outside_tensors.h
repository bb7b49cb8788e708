// The memory that no block accounts for: by step, by compilation, and since a fork.
#pragma once

#include <algorithm>

#include "replay/resolve/events.h"

namespace opmem::replay::analyses {

struct OutsideTensors {
  static constexpr std::size_t kMaxLevels = 64;
  static constexpr std::size_t kRecentCompilations = 4;

  struct Level {
    std::int64_t step = 0;
    std::int64_t resident = 0;  // See records::Resident.
    std::int64_t in_blocks = 0;
    std::int64_t malloc_retained = 0;

    void fields(auto& field) {
      field(1, step);
      field(2, resident);
      field(3, in_blocks);
      field(4, malloc_retained);
    }
  };

  /// The compilations of one name.
  struct Function {
    Id name = 0;
    std::int64_t count = 0;
    Id stack = 0;                      // Of the latest.
    std::vector<std::int64_t> recent;  // The steps completed before each of the last few.
    std::int64_t first_level = 0;      // Resident bytes outside blocks.
    std::int64_t last_level = 0;

    void fields(auto& field) {
      field(1, name, kTexts);
      field(2, count);
      field(3, stack, kStacks);
      field(4, recent);
      field(5, first_level);
      field(6, last_level);
    }
  };

  /// A forked process's private memory: at its start, and when most of it was copies.
  struct Fork {
    std::int64_t first_anonymous = 0;
    std::int64_t first = 0;
    std::int64_t last = 0;
    std::int64_t copied = 0;

    void fields(auto& field) {
      field(1, first_anonymous);
      field(2, first);
      field(3, last);
      field(4, copied);
    }
  };

  std::vector<Level> levels;  // At most one in each `spacing` steps.
  std::int64_t spacing = 1;
  std::map<Id, Function> functions;  // By name.
  std::optional<Fork> fork;

  [[gnu::noinline]] void on(const StepEnded& event) {
    if (!event.restarts) return;
    levels.clear();
    spacing = 1;
    for (auto& [name, function] : functions) function.recent.clear();
  }

  [[gnu::noinline]] void on(const ResidentSampled& event) {
    const auto in_one_span = [&](const Level& a, const Level& b) {
      return a.step / spacing == b.step / spacing;
    };
    const Level level{event.steps, event.sample.bytes,
                      event.ledger.live + event.ledger.pools_cached, event.sample.malloc_retained};
    if (event.steps == 0 || (!levels.empty() && in_one_span(levels.back(), level))) return;
    levels.push_back(level);
    if (levels.size() < kMaxLevels || spacing >> 59 != 0) return;
    spacing *= 2;
    levels.erase(std::unique(levels.begin(), levels.end(), in_one_span), levels.end());
  }

  [[gnu::noinline]] void on(const FunctionCompiled& event) {
    Function& function = functions[event.record.name];
    function.name = event.record.name;
    function.stack = event.stack;
    function.last_level = event.record.resident - event.ledger.live - event.ledger.pools_cached;
    if (function.count++ == 0) function.first_level = function.last_level;
    function.recent.push_back(event.steps);
    if (function.recent.size() > kRecentCompilations)
      function.recent.erase(function.recent.begin());
  }

  // A page also turns private when the parent writes to it, so only those that this process has
  // touched count. What it has mapped since the fork was never shared.
  [[gnu::noinline]] void on(const records::Private& sample) {
    if (!fork) fork = Fork{sample.anonymous, sample.unshared};
    const std::int64_t copied = std::min(sample.unshared - fork->first, sample.touched) -
                                std::max<std::int64_t>(sample.anonymous - fork->first_anonymous, 0);
    if (copied < fork->copied) return;
    fork->copied = copied;
    fork->last = sample.unshared;
  }

  bool is_valid() const { return spacing > 0 && spacing >> 60 == 0; }
  void fields(auto& field) {
    field(1, levels);
    field(2, spacing);
    field(3, functions);
    field(4, fork);
  }
};

}  // namespace opmem::replay::analyses
