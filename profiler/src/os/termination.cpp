#include "os/termination.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "os/threads.h"

namespace opmem::os {
namespace {

// Set before the handler is, and then used by it alone.
struct Termination {
  pid_t process = 0;  // A child inherits the handler, which is not meant for it.
  pid_t sender = 0;
  bool (*callback)() noexcept = nullptr;
  struct sigaction earlier {};
  siginfo_t signal{};  // The sender's.
  int tries = 0;
};
constinit Termination termination;
constinit std::atomic<bool> terminating{false};  // Orders nothing.

// By system calls, since an older C library allocates in timer_create.
bool terminate_after(long nanoseconds) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGTERM;
  const itimerspec delay{{}, {0, nanoseconds}};
  int timer = 0;
  return syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0 &&
         syscall(SYS_timer_settime, timer, 0, &delay, nullptr) == 0;
}

void on_sigterm(int signal, siginfo_t* info, void* context) {
  constexpr int kMaxTries = 50;
  constexpr long kRetryNs = 200'000;
  constexpr long kPatienceNs = 500'000'000;
  const SyscallGuard guard;
  const bool is_retry = termination.tries > 0 && info->si_code == SI_TIMER;
  const bool is_expected = info->si_code == SI_USER && info->si_pid == termination.sender;
  if (!is_retry) termination.signal = *info;
  if ((is_expected || is_retry) && getpid() == termination.process &&
      termination.tries++ < kMaxTries && !terminating.exchange(true) &&
      terminate_after(kPatienceNs)) {
    const bool done = termination.callback();
    terminating = false;
    if (!done && terminate_after(kRetryNs)) return;
  }
  sigaction(signal, &termination.earlier, nullptr);
  if ((termination.earlier.sa_flags & SA_SIGINFO) != 0) {
    termination.earlier.sa_sigaction(signal, &termination.signal, context);
  } else {
    raise(signal);
  }
}

}  // namespace

void before_termination(std::int64_t sender, bool (*callback)() noexcept) noexcept {
  struct sigaction action {};
  sigaction(SIGTERM, nullptr, &action);
  const bool is_ours = action.sa_sigaction == on_sigterm;
  termination = {getpid(), static_cast<pid_t>(sender), callback,
                 is_ours ? termination.earlier : action};
  action.sa_sigaction = on_sigterm;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER;  // So that the timer can interrupt it.
  sigemptyset(&action.sa_mask);
  sigaction(SIGTERM, &action, nullptr);
}

bool is_terminating() noexcept { return terminating; }

}  // namespace opmem::os
