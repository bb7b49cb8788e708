// What both ways of running a command share: starting it, and waiting for it and for signals.
#pragma once

#include <sys/signalfd.h>

#include <optional>

#include "os/descriptor.h"
#include "supervisor/signals.h"
#include "supervisor/supervisor.h"

namespace opmem::supervisor {

inline constexpr int kFailureStatus = 2;

/// Throws std::system_error.
pid_t checked_fork();

/// Receives blocked signals without a handler.
class SignalQueue {
 public:
  explicit SignalQueue(const sigset_t& signals)
      : descriptor_(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC)) {}

  int descriptor() const { return descriptor_.get(); }
  std::optional<signalfd_siginfo> next() const;

 private:
  os::Descriptor descriptor_;
};

/// The command's process. The kernel kills it if this process dies.
class Child {
 public:
  /// Every signal must be blocked. `mask` is the one that the command starts with.
  Child(const Command& command, const Prepare& prepare, const sigset_t& mask);

  /// Waits until a signal arrives, `descriptor` is readable or the time is up. Returns whether the
  /// descriptor is readable.
  bool wait(int descriptor, int milliseconds) const;
  /// Updates `ending` and `stopped_by`. `which` is `id`, or -1 to reap adopted orphans too. Returns
  /// whether any such process is left.
  bool reap(pid_t which);

  const SignalQueue signals{all_signals()};
  pid_t id = 0;
  std::optional<Ending> ending;
  int stopped_by = 0;  ///< The signal that has stopped it, or 0 while it runs.
};

}  // namespace opmem::supervisor
