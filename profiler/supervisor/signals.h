// The calling thread's signal mask.
#pragma once

#include <csignal>

namespace opmem::supervisor {

inline sigset_t all_signals() {
  sigset_t all;
  sigfillset(&all);
  return all;
}

/// Returns the mask that it replaced.
inline sigset_t set_mask(const sigset_t& mask) {
  sigset_t earlier;
  pthread_sigmask(SIG_SETMASK, &mask, &earlier);
  return earlier;
}

inline void set_blocked(int signal, bool blocked) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  pthread_sigmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &one, nullptr);
}

/// Stops or ends this process as the signal would. If it returns, the signal is blocked.
inline void take_default_action(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  set_blocked(signal, false);
  set_blocked(signal, true);
}

}  // namespace opmem::supervisor
