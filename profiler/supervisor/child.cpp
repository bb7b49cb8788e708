#include "supervisor/child.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <cstring>

namespace opmem::supervisor {

pid_t checked_fork() {
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  return child;
}

void execute(const std::string& program, const Command& words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(program.c_str(), arguments.data());
  const int error = errno;
  std::fprintf(stderr, "opmem: cannot run %s: %s\n", program.c_str(), std::strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

std::optional<signalfd_siginfo> SignalQueue::next() const {
  signalfd_siginfo info{};
  return read(descriptor(), &info, sizeof info) > 0 ? std::optional(info) : std::nullopt;
}

Child::Child(const Command& command, const Prepare& prepare, const sigset_t& mask) {
  const auto on_child_exit = std::signal(SIGCHLD, SIG_DFL);  // If ignored, there is no status.
  const pid_t parent = getpid();
  id = checked_fork();
  if (id != 0) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);  // We could not forward a SIGKILL ourselves.
  if (getppid() != parent) _exit(kFailureStatus);
  try {
    prepare();
    std::signal(SIGCHLD, on_child_exit);
    set_mask(mask);
    execute(command.at(0), command);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opmem: %s\n", error.what());
    _exit(kFailureStatus);
  }
}

bool Child::wait(int descriptor, int milliseconds) const {
  std::array<pollfd, 2> ready = {{{descriptor, POLLIN, 0}, {signals.descriptor(), POLLIN, 0}}};
  poll(ready.data(), ready.size(), milliseconds);
  return ready[0].revents != 0;
}

bool Child::reap(pid_t which) {
  int status = 0;
  pid_t changed = 0;
  while ((changed = waitpid(which, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
    if (changed != id) continue;
    stopped_by = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
    if (WIFEXITED(status)) ending = {WEXITSTATUS(status), 0, id};
    if (WIFSIGNALED(status)) ending = {128 + WTERMSIG(status), WTERMSIG(status), id};
  }
  return changed == 0;
}

}  // namespace opmem::supervisor
