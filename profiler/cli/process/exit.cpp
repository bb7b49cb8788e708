#include "cli/process/exit.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "supervisor/signals.h"

namespace opmem::cli {

void exit_on_interrupt(const Ending& ending) {
  static Ending kept;
  kept = ending;
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int, siginfo_t* info, void*) {
    if (info->si_code == SI_KERNEL) exit_like(kept);  // Ctrl-C, or the alarm.
    // A process may have meant its signal for the command, so let a short report finish.
    constexpr unsigned kGraceSeconds = 2;
    static volatile std::sig_atomic_t is_ending = 0;
    if (is_ending == 0) alarm(kGraceSeconds);
    is_ending = 1;
  };
  for (const int signal : {SIGALRM, SIGINT, SIGTERM}) {
    std::signal(signal, SIG_IGN);  // Drops one that is pending.
    sigaction(signal, &action, nullptr);
    supervisor::set_blocked(signal, false);
  }
}

void exit_like(const Ending& ending) {
  if (ending.signal != 0) {
    prctl(PR_SET_DUMPABLE, 0);  // Our core file would replace the command's.
    supervisor::take_default_action(ending.signal);
  }
  _exit(ending.status);
}

}  // namespace opmem::cli
