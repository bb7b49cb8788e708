// The verdict of `check`.
#pragma once

#include <fmt/core.h>

#include "cli/commands/commands.h"
#include "cli/traces/runs.h"

namespace opmem::cli {

/// Prints one line for each figure that it checks, and keeps the worst outcome.
class Gate {
 public:
  /// Returns whether the figure is over. Call it after every cannot_tell about the trace.
  bool limit(const Outline& trace, const std::string& figure, std::int64_t bytes, std::int64_t most,
             const char* source) {
    const bool over = bytes > most;
    over_ = over_ || over;
    const char* const verdict = over ? "FAIL" : (doubted_.contains(&trace) ? "?   " : "ok  ");
    fmt::print("{} {}: {} {} is {} {} {}\n", verdict, trace.label(), figure, format_bytes(bytes),
               over ? format_bytes(bytes - most) + " over" : "within", source, format_bytes(most));
    return over;
  }

  void cannot_tell(const std::string& cause, const Outline* trace = nullptr) {
    doubted_.insert(trace);
    if (causes_.insert(cause).second) fmt::print(stderr, "opmem: cannot tell: {}\n", cause);
  }

  int status() const { return over_ ? kOverLimit : (doubted_.empty() ? 0 : kFailure); }

 private:
  bool over_ = false;
  std::set<const Outline*> doubted_;
  std::set<std::string> causes_;
};

/// Holds each process's growth, on each device and outside tensors, to `most` bytes a step.
void limit_growth(const Run& run, std::int64_t most, Gate& gate);

}  // namespace opmem::cli
