#include "cli/process/witness.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "fit/launch.h"

namespace opmem::cli {

Witness::Witness(pid_t command_id, const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  id_ = fork();
  if (id_ == 0) {
    // A pattern for pkill then matches the witness when it matches the command.
    std::vector<std::string> words = {"signal-witness", std::to_string(command_id)};
    words.insert(words.end(), command.begin(), command.end());
    dup2(ends[1], STDIN_FILENO);
    unsetenv("LD_PRELOAD");
    fit::execute(fit::library_folder() / "opmem/signal-witness", words);
  }
  close(ends[1]);
  socket_ = ends[0];
}

Witness::~Witness() {
  close(socket_);
  if (id_ < 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Witness::tell(Word word) const { send(socket_, &word, 1, MSG_NOSIGNAL | MSG_DONTWAIT); }

std::vector<int> Witness::signals(bool all) {
  constexpr int kPatienceMs = 2000;
  if (all) tell(Word::kCatchUp);
  std::vector<int> seen;
  for (pollfd ready{socket_, POLLIN, 0};
       socket_ >= 0 && poll(&ready, 1, all ? kPatienceMs : 0) > 0;) {
    Word word{};
    if (read(socket_, &word, 1) != 1) {
      close(std::exchange(socket_, -1));
    } else if (word == Word::kCatchUp) {
      all = false;
    } else {
      seen.push_back(static_cast<int>(word));
    }
  }
  return seen;
}

}  // namespace opmem::cli
