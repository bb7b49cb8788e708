// The command is our child, in our process group. If it took our pid instead, whoever waits for it
// would go on, or end the job, before the report of a killed run could be printed.
#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "supervisor/child.h"
#include "supervisor/signal_probe.h"

namespace opmem::supervisor {
namespace {

using Clock = std::chrono::steady_clock;

// A scheduler signals one process after another, so the probe and we get a signal some time apart.
constexpr std::chrono::milliseconds kWaitForProbe{100};
constexpr std::chrono::milliseconds kWaitForOurs{500};

bool is_stop(int signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

// Forwards the signals that reached only us, and stops when the command does.
class SignalForwarder {
 public:
  SignalForwarder(Child& child, SignalProbe& probe) : child_(child), probe_(probe) {}

  Ending run() {
    while (true) {
      child_.wait(probe_.descriptor(), pending_.empty() ? 200 : 10);
      child_.reap(child_.id);
      if (child_.ending) {
        forward(Clock::time_point::max());
        return *child_.ending;
      }
      gather(false);
      const Clock::time_point due = Clock::now() - kWaitForProbe;
      if (!pending_.empty() && pending_.front().time <= due) forward(due);
      hand_over_terminal();
      if (child_.stopped_by != 0 && !is_pending(SIGCONT)) stop_with_child();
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
  bool is_pending(int signal) const {
    return std::any_of(pending_.begin(), pending_.end(), numbered(signal));
  }

  // Alone, the command would lead our group, and its setpgid() would not take it out.
  bool child_left_our_group() const {
    return getpgrp() == getpid() && !child_.ending && getpgid(child_.id) != getpid();
  }

  // Drops the signals that the probe got too. The probe's are read first: a signal to the group has
  // reached us by the time that the probe reports it.
  void gather(bool all) {
    std::erase_if(probed_, [](auto& each) { return each.time < Clock::now() - kWaitForOurs; });
    for (const int signal : probe_.signals(all)) probed_.push_back({signal, Clock::now()});
    while (const auto info = child_.signals.next()) hold(*info);

    for (std::size_t i = 0; i < probed_.size();) {
      const int signal = probed_[i].signal;
      if (!is_pending(signal)) {
        ++i;
      } else if (signal >= SIGRTMIN) {
        pending_.erase(std::find_if(pending_.begin(), pending_.end(), numbered(signal)));
        probed_.erase(probed_.begin() + static_cast<std::ptrdiff_t>(i));
      } else {  // Standard signals merge when they arrive together, as timeout's two do.
        std::erase_if(pending_, numbered(signal));
        std::erase_if(probed_, numbered(signal));
      }
    }
  }

  void hold(const signalfd_siginfo& info) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGCHLD && info.ssi_code > 0) return;  // The kernel's, about our own children.
    if (static_cast<pid_t>(info.ssi_pid) == probe_.id()) return;
    // As in the kernel, a stop and a SIGCONT cancel each other.
    if (signal == SIGCONT) std::erase_if(pending_, [](auto& each) { return is_stop(each.signal); });
    if (is_stop(signal)) std::erase_if(pending_, numbered(SIGCONT));
    pending_.push_back({signal, Clock::now(), info});
  }

  void forward(Clock::time_point due) {
    if (is_pending(SIGCONT) && probe_.id() > 0) kill(probe_.id(), SIGCONT);  // So that it answers.
    gather(true);
    for (; !pending_.empty() && pending_.front().time <= due; pending_.erase(pending_.begin())) {
      const auto& [signal, time, info] = pending_.front();
      const bool is_for_parent = static_cast<pid_t>(info.ssi_pid) == child_.id;
      // A parent outside our pid namespace has the id 0, which would mean our group.
      if (is_for_parent ? getppid() == 0 : child_.ending.has_value()) continue;
      const pid_t target = is_for_parent ? getppid() : child_.id;
      if (signal == SIGCONT && !is_for_parent) child_.stopped_by = 0;
      if (info.ssi_code == SI_QUEUE) {
        sigqueue(target, signal, std::bit_cast<sigval>(static_cast<std::uintptr_t>(info.ssi_ptr)));
      } else {
        const bool is_job_control =
            signal == SIGCONT || (info.ssi_code == SI_KERNEL && signal != SIGALRM);
        kill(is_job_control && !is_for_parent && child_left_our_group() ? -child_.id : target,
             signal);
      }
    }
  }

  // A command such as timeout makes a group of its own, which would be in the background.
  void hand_over_terminal() {
    if (!child_left_our_group()) return;
    const int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    if (terminal < 0) return;
    if (tcgetpgrp(terminal) == getpid() && tcsetpgrp(terminal, child_.id) == 0) {
      kill(-child_.id, SIGCONT);  // It may have tried to read already.
      child_.stopped_by = 0;
    }
    close(terminal);
  }

  // Whoever waits for us, such as a shell after Ctrl-Z, then sees what it would have seen.
  void stop_with_child() {
    const int signal = std::exchange(child_.stopped_by, 0);
    if (signal == SIGSTOP && probe_.descriptor() < 0) return;  // Nobody might wake us.
    probe_.send(ProbeMessage::kStopping);
    take_default_action(signal);
    probe_.send(ProbeMessage::kResumed);
  }

  Child& child_;
  SignalProbe& probe_;
  std::vector<Arrival> pending_;  // Our signals that the probe has not reported, oldest first.
  std::vector<Arrival> probed_;   // The probe's signals that we have not had.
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

Ending run_in_foreground(const Command& command, const Prepare& prepare,
                         const std::filesystem::path& probe) {
  Child child(command, prepare, set_mask(all_signals()));
  close_inherited_descriptors();
  SignalProbe signal_probe(probe, child.id, command);
  return SignalForwarder(child, signal_probe).run();
}

}  // namespace opmem::supervisor
