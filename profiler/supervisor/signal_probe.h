// A second child of `opmem run`, in the command's process group, which reports the signals that it
// gets. Those were sent to the group or to every process, so the command has had them too.
#pragma once

#include <sys/types.h>

#include "supervisor/supervisor.h"

namespace opmem::supervisor {

/// The bytes on the socket to the probe. The probe also sends the numbers of signals.
enum class ProbeMessage : char {
  kSync = 0,  // Echoed once all earlier signals have been reported.
  kStopping,  // `opmem run` is about to stop because the command has.
  kResumed,
};

class SignalProbe {
 public:
  /// Every signal must be blocked. If `program` cannot start, it says so, and reports nothing.
  SignalProbe(const std::filesystem::path& program, pid_t command_id, const Command& command);
  SignalProbe(const SignalProbe&) = delete;
  SignalProbe& operator=(const SignalProbe&) = delete;
  ~SignalProbe();

  pid_t id() const { return id_; }
  /// For poll(); negative once the probe is gone.
  int descriptor() const { return socket_; }

  void send(ProbeMessage message) const;
  /// The signals reported since the last call. With `all`, waits until it has reported every one.
  std::vector<int> signals(bool all);

 private:
  pid_t id_ = -1;
  int socket_ = -1;
};

}  // namespace opmem::supervisor
