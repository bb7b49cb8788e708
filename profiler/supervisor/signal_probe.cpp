#include "supervisor/signal_probe.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

namespace opmem::supervisor {

SignalProbe::SignalProbe(const std::filesystem::path& program, pid_t command_id,
                         const Command& command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  id_ = fork();
  if (id_ == 0) {
    // A pattern for pkill then matches the probe when it matches the command.
    Command words = {"signal-probe", std::to_string(command_id)};
    words.insert(words.end(), command.begin(), command.end());
    dup2(ends[1], STDIN_FILENO);
    unsetenv("LD_PRELOAD");
    execute(program, words);
  }
  close(ends[1]);
  socket_ = ends[0];
}

SignalProbe::~SignalProbe() {
  close(socket_);
  if (id_ < 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

void SignalProbe::send(ProbeMessage message) const {
  ::send(socket_, &message, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::vector<int> SignalProbe::signals(bool all) {
  constexpr int kTimeoutMs = 2000;
  if (all) send(ProbeMessage::kSync);
  std::vector<int> seen;
  for (pollfd ready{socket_, POLLIN, 0};
       socket_ >= 0 && poll(&ready, 1, all ? kTimeoutMs : 0) > 0;) {
    ProbeMessage message{};
    if (read(socket_, &message, 1) != 1) {
      close(std::exchange(socket_, -1));
    } else if (message == ProbeMessage::kSync) {
      all = false;
    } else {
      seen.push_back(static_cast<int>(message));
    }
  }
  return seen;
}

}  // namespace opmem::supervisor
