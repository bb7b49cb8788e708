// A child of ours, the keeper, starts the command and adopts its orphans. So the keeper's children
// are the command's processes and no others, whatever groups or sessions they have made.
#include "keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <sstream>

namespace opmem::fit {
namespace {

constexpr int kFailure = 2;
constexpr int kStopSignal = SIGURG;  // From us to the keeper.
constexpr timespec kKeeperTick{0, 10'000'000};
constexpr int kGraceTicks = 100;  // For a helper, such as tee, that ends just after the command.

// Those that would end us, and word of a child.
sigset_t awaited_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  sigaddset(&signals, kStopSignal);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);
  }
  return signals;
}

std::vector<pid_t> own_children() {
  std::vector<pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const pid_t id = std::atoi(entry.path().filename().c_str());
    if (id == 0) continue;
    std::string line;  // "ID (NAME) STATE PARENT ...", where NAME may hold anything.
    std::getline(std::ifstream(entry.path() / "stat"), line, '\0');
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (fields >> state >> parent && parent == getpid()) children.push_back(id);
  }
  return children;
}

// Parents die first, so that none sees its child end and goes on.
void kill_descendants() {
  while (true) {
    std::vector<pid_t> killed = own_children();
    std::erase_if(killed, [](pid_t id) { return kill(id, SIGKILL) != 0; });
    if (killed.empty()) return;
    for (const pid_t id : killed) waitpid(id, nullptr, 0);
  }
}

Ending keep(pid_t command, pid_t owner, const sigset_t& signals) {
  std::optional<Ending> ending;
  for (int grace = kGraceTicks; grace > 0 && getppid() == owner; grace -= ending ? 1 : 0) {
    const int signal = sigtimedwait(&signals, nullptr, &kKeeperTick);
    if (signal == kStopSignal) return {0, 0, command};
    if (signal > 0 && signal != SIGCHLD) return {128 + signal, signal, command};
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
      if (ended != command) continue;
      ending = WIFSIGNALED(status) ? Ending{128 + WTERMSIG(status), WTERMSIG(status), command}
                                   : Ending{WEXITSTATUS(status), 0, command};
    }
    if (ended < 0) break;
  }
  return ending.value_or(Ending{kFailure});
}

pid_t checked_fork() {
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  return child;
}

}  // namespace

Ending run_kept(const std::vector<std::string>& command, const sandbox::Sandbox* sandbox,
                const Watch& watch, const std::function<void()>& prepare) {
  std::array<int, 2> result{};
  if (pipe2(result.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  }
  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, there is no status.
  const sigset_t signals = awaited_signals();
  sigset_t original;
  sigprocmask(SIG_BLOCK, &signals, &original);
  std::fflush(nullptr);

  const pid_t owner = getpid();
  const pid_t keeper = checked_fork();
  if (keeper == 0) {
    try {
      prctl(PR_SET_CHILD_SUBREAPER, 1);
      prepare();
      const pid_t child = checked_fork();
      if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (sandbox != nullptr) sandbox->enter();
        sigprocmask(SIG_SETMASK, &original, nullptr);
        execute(command.front(), command);
      }
      const Ending ending = keep(child, owner, signals);
      kill_descendants();
      _exit(write(result[1], &ending, sizeof ending) < 0 ? kFailure : 0);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "opmem: %s\n", error.what());
      _exit(kFailure);
    }
  }

  close(result[1]);
  int interruption = 0;
  const sandbox::Descriptor pending(signalfd(-1, &signals, SFD_CLOEXEC));
  while (waitpid(keeper, nullptr, WNOHANG) == 0) {
    std::array<pollfd, 2> awaited{{{pending.get(), POLLIN, 0}, {watch.descriptor, POLLIN, 0}}};
    poll(awaited.data(), awaited.size(), -1);
    if (awaited[1].revents != 0 && watch.on_readable()) kill(keeper, kStopSignal);
    const int signal = awaited[0].revents != 0 ? sigwaitinfo(&signals, nullptr) : 0;
    if (signal <= 0 || signal == SIGCHLD || signal == kStopSignal) continue;
    interruption = signal;
    kill(keeper, signal);
  }
  Ending ending;
  if (read(result[0], &ending, sizeof ending) != sizeof ending) ending = {kFailure};
  close(result[0]);
  sigprocmask(SIG_SETMASK, &original, nullptr);
  if (interruption != 0) throw Interrupted{interruption};
  return ending;
}

}  // namespace opmem::fit
