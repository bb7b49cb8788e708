#include "cli/process/relay.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <utility>

#include "cli/process/witness.h"

namespace opmem::cli {
namespace {

using Clock = std::chrono::steady_clock;

// A scheduler signals one process after another, so ours and the witness's come some time apart.
constexpr std::chrono::milliseconds kWaitForWitness{100};
constexpr std::chrono::milliseconds kWaitForOurs{500};

bool is_stop(int signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

void set_blocked(int signal, bool blocked) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  sigprocmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &one, nullptr);
}

void take_default_action(int signal) {
  std::signal(signal, SIG_DFL);
  std::raise(signal);
  set_blocked(signal, false);
  set_blocked(signal, true);
}

// Passes on the signals that reached us alone, and stops when the command does.
class Relay {
 public:
  Relay(pid_t child, const std::vector<std::string>& command, const sigset_t& all)
      : child_(child), witness_(child, command), signals_(signalfd(-1, &all, SFD_NONBLOCK)) {}
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { close(signals_); }

  /// Returns the command's wait status.
  int wait() {
    while (true) {
      std::array<pollfd, 2> ready = {{{signals_, POLLIN, 0}, {witness_.descriptor(), POLLIN, 0}}};
      poll(ready.data(), ready.size(), held_.empty() ? 200 : 10);
      int status = 0;
      const bool changed = waitpid(child_, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0;
      if (changed && (WIFEXITED(status) || WIFSIGNALED(status))) {
        child_has_ended_ = true;
        pass_on(Clock::time_point::max());
        return status;
      }
      if (changed) stopped_by_ = WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
      gather(false);
      const Clock::time_point due = Clock::now() - kWaitForWitness;
      if (!held_.empty() && held_.front().time <= due) pass_on(due);
      lend_terminal();
      if (stopped_by_ != 0 && !is_waiting(SIGCONT)) follow_stop();
    }
  }

 private:
  struct Arrival {
    int signal;
    Clock::time_point time;
    signalfd_siginfo info = {};
  };

  static auto numbered(int signal) {
    return [signal](const Arrival& each) { return each.signal == signal; };
  }
  bool is_waiting(int signal) const {
    return std::any_of(held_.begin(), held_.end(), numbered(signal));
  }

  // Alone, the command would lead our group, and its setpgid() would not take it out.
  bool child_left_our_group() const {
    return getpgrp() == getpid() && !child_has_ended_ && getpgid(child_) != getpid();
  }

  // The witness's first: a signal to the group has reached us by the time that it tells of it.
  void gather(bool all) {
    std::erase_if(witnessed_, [](auto& each) { return each.time < Clock::now() - kWaitForOurs; });
    for (const int signal : witness_.signals(all)) witnessed_.push_back({signal, Clock::now()});
    for (signalfd_siginfo info{}; read(signals_, &info, sizeof info) > 0;) hold(info);

    for (std::size_t i = 0; i < witnessed_.size();) {
      const int signal = witnessed_[i].signal;
      if (!is_waiting(signal)) {
        ++i;
      } else if (signal >= SIGRTMIN) {
        held_.erase(std::find_if(held_.begin(), held_.end(), numbered(signal)));
        witnessed_.erase(witnessed_.begin() + static_cast<std::ptrdiff_t>(i));
      } else {  // The others merge when they come together, as timeout's two do.
        std::erase_if(held_, numbered(signal));
        std::erase_if(witnessed_, numbered(signal));
      }
    }
  }

  void hold(const signalfd_siginfo& info) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGCHLD && info.ssi_code > 0) return;  // The kernel's, about our own children.
    if (static_cast<pid_t>(info.ssi_pid) == witness_.id()) return;
    // As in the kernel, a stop and a SIGCONT cancel each other.
    if (signal == SIGCONT) std::erase_if(held_, [](auto& each) { return is_stop(each.signal); });
    if (is_stop(signal)) std::erase_if(held_, numbered(SIGCONT));
    held_.push_back({signal, Clock::now(), info});
  }

  void pass_on(Clock::time_point due) {
    if (is_waiting(SIGCONT) && witness_.id() > 0)
      kill(witness_.id(), SIGCONT);  // So that it answers.
    gather(true);
    for (; !held_.empty() && held_.front().time <= due; held_.erase(held_.begin())) {
      const auto& [signal, time, info] = held_.front();
      const bool is_for_parent = static_cast<pid_t>(info.ssi_pid) == child_;
      // A parent outside our pid namespace has the id 0, which would mean our group.
      if (is_for_parent ? getppid() == 0 : child_has_ended_) continue;
      const pid_t target = is_for_parent ? getppid() : child_;
      if (signal == SIGCONT && !is_for_parent) stopped_by_ = 0;
      if (info.ssi_code == SI_QUEUE) {
        sigqueue(target, signal, std::bit_cast<sigval>(static_cast<std::uintptr_t>(info.ssi_ptr)));
      } else {
        const bool is_job_control =
            signal == SIGCONT || (info.ssi_code == SI_KERNEL && signal != SIGALRM);
        kill(is_job_control && !is_for_parent && child_left_our_group() ? -child_ : target, signal);
      }
    }
  }

  // A command such as timeout makes a group of its own, which would be in the background.
  void lend_terminal() {
    if (!child_left_our_group()) return;
    const int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    if (terminal < 0) return;
    if (tcgetpgrp(terminal) == getpid() && tcsetpgrp(terminal, child_) == 0) {
      kill(-child_, SIGCONT);  // It may have tried to read already.
      stopped_by_ = 0;
    }
    close(terminal);
  }

  // Whoever waits for us, such as a shell after Ctrl-Z, then sees what it would have seen.
  void follow_stop() {
    const int signal = std::exchange(stopped_by_, 0);
    if (signal == SIGSTOP && witness_.descriptor() < 0) return;  // Nobody might wake us.
    witness_.tell(Word::kFollowing);
    take_default_action(signal);
    witness_.tell(Word::kResumed);
  }

  pid_t child_;
  Witness witness_;
  int signals_;
  std::vector<Arrival> held_;  // Ours, oldest first, which the witness has not told of.
  std::vector<Arrival> witnessed_;
  int stopped_by_ = 0;
  bool child_has_ended_ = false;
};

// The other end of a pipe must notice when the command closes its own.
void close_inherited_descriptors() {
  std::vector<int> descriptors;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    descriptors.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : descriptors) {
    if (descriptor != STDERR_FILENO && fcntl(descriptor, F_GETFD) == 0) close(descriptor);
  }
}

}  // namespace

Ending run_command(const std::vector<std::string>& command, const sandbox::Sandbox* sandbox) {
  sigset_t all;
  sigset_t original;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &original);
  const auto on_child_exit = std::signal(SIGCHLD, SIG_DFL);  // If ignored, there is no status.

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) {
    // SIGKILL cannot be passed on, so the kernel does it for us.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    if (sandbox != nullptr) sandbox->enter();
    std::signal(SIGCHLD, on_child_exit);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    fit::execute(command.front(), command);
  }
  close_inherited_descriptors();
  const int status = Relay(child, command, all).wait();
  return WIFSIGNALED(status) ? Ending{128 + WTERMSIG(status), WTERMSIG(status), child}
                             : Ending{WEXITSTATUS(status), 0, child};
}

void end_on_interrupt(const Ending& ending) {
  static Ending kept;
  kept = ending;
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int, siginfo_t* info, void*) {
    if (info->si_code == SI_KERNEL) end_like(kept);  // Ctrl-C, or the alarm.
    // One that a process sent may have been meant for the command, so a short report still ends.
    constexpr unsigned kGraceSeconds = 2;
    static volatile std::sig_atomic_t is_ending = 0;
    if (is_ending == 0) alarm(kGraceSeconds);
    is_ending = 1;
  };
  for (const int signal : {SIGALRM, SIGINT, SIGTERM}) {
    std::signal(signal, SIG_IGN);  // Drops one that is pending.
    sigaction(signal, &action, nullptr);
    set_blocked(signal, false);
  }
}

void end_like(const Ending& ending) {
  if (ending.signal != 0) {
    prctl(PR_SET_DUMPABLE, 0);  // Our core file would replace the command's.
    take_default_action(ending.signal);
  }
  _exit(ending.status);
}

}  // namespace opmem::cli
