// signal-probe COMMAND_PID COMMAND...: see signal_probe.h. Its standard input is the socket. It is
// a program of its own so that `pkill opmem` and `pidof opmem` do not find it.
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>

#include "supervisor/signal_probe.h"

namespace {

using opmem::supervisor::ProbeMessage;

bool is_stopped(pid_t process) {
  std::string line;  // "pid (name) state ..."
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), line, '\0');
  const std::size_t name_end = line.rfind(')');
  // In the sandbox the command is traced, and its stop shows as "t".
  return name_end != std::string::npos && std::toupper(line[name_end + 2]) == 'T';
}

void report(ProbeMessage message) {
  if (write(STDIN_FILENO, &message, 1) != 1) _exit(0);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  close(STDERR_FILENO);
  const pid_t command = std::stoi(argv[1]);
  const pid_t parent = getppid();
  sigset_t all;
  sigfillset(&all);
  const int signals = signalfd(-1, &all, SFD_NONBLOCK);

  constexpr int kTickMs = 100;
  bool parent_stopped_itself = false;
  int ticks_apart = 0;
  while (true) {
    std::array<pollfd, 2> ready = {{{STDIN_FILENO, POLLIN, 0}, {signals, POLLIN, 0}}};
    const bool is_quiet = poll(ready.data(), ready.size(), kTickMs) == 0;
    // A command that leaves the group no longer gets its signals, so neither may we.
    const bool was_left_behind = getpgrp() == parent && getpgid(command) != parent;
    if (was_left_behind) setpgid(0, 0);
    for (signalfd_siginfo info{}; read(signals, &info, sizeof info) > 0;) {
      if (!was_left_behind && static_cast<pid_t>(info.ssi_pid) != parent)
        report(static_cast<ProbeMessage>(info.ssi_signo));
    }
    if (ready[0].revents != 0) {
      ProbeMessage message{};
      if (read(STDIN_FILENO, &message, 1) != 1) return 0;
      message == ProbeMessage::kSync
          ? report(message)
          : void(parent_stopped_itself = message == ProbeMessage::kStopping);
    }

    // A stopped parent can neither pass a SIGSTOP on, nor notice that the command goes on. Two
    // ticks outlast a signal that is on its way to both.
    ticks_apart = is_quiet && is_stopped(parent) && !is_stopped(command) ? ticks_apart + 1 : 0;
    if (ticks_apart >= 2) parent_stopped_itself ? kill(parent, SIGCONT) : kill(command, SIGSTOP);
  }
}
