// Finds the processes beneath this one that can hold tensors, whether or not opmem is in them, so
// that a gate knows whose traces it needs. Private.
#pragma once

#include <opmem/api.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace opmem::detail {

/// A descendant that has loaded NumPy, which JAX needs too, or PyTorch.
struct WatchedChild {
  std::int64_t pid = 0;
  std::string command;
  /// False only for one that is older than the watch, and has done nothing but wait since.
  bool has_worked = true;
  /// opmem is not loaded in it. Any trace with its pid is of a program that it has replaced.
  bool lacks_profiler = false;
};

/// Polls about every 10 ms on its own thread, far more often than either library can be imported.
/// It skips forks of this process and of its new children, as their parents track those.
class OPMEM_API ChildWatch {
 public:
  ChildWatch();
  ChildWatch(const ChildWatch&) = delete;
  ChildWatch& operator=(const ChildWatch&) = delete;
  ~ChildWatch();

  /// All so far, including those that have ended.
  std::vector<WatchedChild> children() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace opmem::detail
