#include "tracer.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace opmem::sandbox {
namespace {

constexpr int kCallEnded = SIGTRAP | 0x80;

bool is_stop_signal(int signal) {
  return signal == SIGSTOP || signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

// The kernel writes a core file into the working folder, with no call that we could see.
void forbid_core_file(pid_t thread, int signal) {
  constexpr std::array kDumping{SIGABRT, SIGBUS, SIGFPE,  SIGILL,  SIGQUIT,
                                SIGSEGV, SIGSYS, SIGTRAP, SIGXCPU, SIGXFSZ};
  constexpr rlimit kNothing{0, 0};
  if (std::find(kDumping.begin(), kDumping.end(), signal) != kDumping.end())
    prlimit(thread, RLIMIT_CORE, &kNothing, nullptr);
}

}  // namespace

void Tracer::attach(pid_t process) {
  constexpr long kOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL |
                            PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
                            PTRACE_O_TRACEEXEC;
  checked(ptrace(PTRACE_SEIZE, process, nullptr, kOptions));
  add(process);
}

void Tracer::add(pid_t id) {
  if (process_of_.contains(id)) return;
  seen_.insert(id);
  process_of_[id] = process_of(id);
}

void Tracer::forget(pid_t id) {
  process_of_.erase(id);
  pending_.erase(id);
  free_staging_.erase(id);
}

std::vector<pid_t> Tracer::processes() const {
  std::vector<pid_t> living;
  for (const auto& [id, process] : process_of_) {
    if (id == process) living.push_back(process);
  }
  return living;
}

pid_t Tracer::run() {
  int status = 0;
  for (pid_t id = 0; (id = waitpid(-1, &status, __WALL)) > 0;) {
    if (!handle_event(id, status)) return id;
  }
  return 0;
}

std::vector<std::string> Tracer::finish(std::chrono::milliseconds grace) {
  const auto deadline = std::chrono::steady_clock::now() + grace;
  int status = 0;
  while (!process_of_.empty() && std::chrono::steady_clock::now() < deadline) {
    const pid_t id = waitpid(-1, &status, __WALL | WNOHANG);
    if (id < 0) process_of_.clear();
    if (id == 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
    if (id > 0) handle_event(id, status);
  }
  std::vector<std::string> killed;
  for (const pid_t process : processes()) {
    killed.push_back(Thread{process, process}.executable());
    kill(process, SIGKILL);
  }
  // A child that was starting just then shows up stopped.
  for (pid_t id = 0; (id = waitpid(-1, &status, __WALL)) > 0;) {
    if (WIFSTOPPED(status)) kill(id, SIGKILL);
  }
  return killed;
}

bool Tracer::handle_event(pid_t id, int status) {
  if (!WIFSTOPPED(status)) {
    const bool was_traced = has_seen(id);
    forget(id);
    return was_traced;
  }
  const int signal = WSTOPSIG(status);
  const int event = status >> 16;
  unsigned long other = 0;
  try {
    add(id);
    if (event == PTRACE_EVENT_SECCOMP) {
      on_call(id);
    } else if (signal == kCallEnded) {
      on_return(id);
    } else if (event == PTRACE_EVENT_EXEC) {
      ptrace(PTRACE_GETEVENTMSG, id, nullptr, &other);  // The thread that called it.
      forget(static_cast<pid_t>(other));
      forget(id);
      add(id);
    } else if (event == PTRACE_EVENT_STOP && is_stop_signal(signal)) {
      ptrace(PTRACE_LISTEN, id, nullptr, nullptr);  // It stays stopped until a SIGCONT.
      return true;
    } else if (event == 0) {
      forbid_core_file(id, signal);
      resume(id, signal);
      return true;
    } else if (event != PTRACE_EVENT_STOP) {
      ptrace(PTRACE_GETEVENTMSG, id, nullptr, &other);  // A new child, which may be signalled next.
      const auto child = static_cast<pid_t>(other);
      if (!has_seen(child) && kill(child, 0) == 0) add(child);
    }
    resume(id);
  } catch (const std::system_error& error) {
    // A thread that has just been killed has no registers. No other may go on with its call unseen.
    if (error.code().value() != ESRCH) kill(id, SIGKILL);
  }
  return true;
}

void Tracer::resume(pid_t id, int signal) const {
  ptrace(pending_.contains(id) ? PTRACE_SYSCALL : PTRACE_CONT, id, nullptr, long{signal});
}

void Tracer::on_call(pid_t id) {
  Registers registers(id);
  const Call original = registers.call();
  Request request{{id, process_of_.at(id)}, original};
  std::vector<std::uint64_t>& free_staging = free_staging_[request.thread.process];
  if (!free_staging.empty()) request.staging = free_staging.back();
  try {
    handler_(request);
  } catch (const std::system_error& error) {
    request.result = -error.code().value();
  } catch (const NeedsStaging&) {
    request.call = {SYS_mmap,
                    {0, kStagingBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, ~std::uint64_t{0}, 0}};
    request.is_preliminary = true;
  }
  if (request.result) return registers.give(*request.result, true);
  if (request.call == original && !request.on_return) return;
  if (request.staged != 0) free_staging.pop_back();
  registers.make(request.call);
  pending_.insert_or_assign(id, Pending{registers, std::move(request)});
}

void Tracer::on_return(pid_t id) {
  const auto pending = pending_.extract(id);
  if (!pending) return;
  const auto& [at_start, request] = pending.mapped();
  long result = Registers(id).result();
  std::vector<std::uint64_t>& free_staging = free_staging_[request.thread.process];
  if (request.staged != 0) free_staging.push_back(request.staging);
  if (request.is_preliminary) {
    if (request.call.number != SYS_mmap) return at_start.repeat();
    if (result < 0) return at_start.give(-ENOMEM, false);
    free_staging.push_back(result);
    return at_start.repeat();
  }
  try {
    if (request.on_return) result = request.on_return(result);
  } catch (const std::system_error& error) {
    result = -error.code().value();
  }
  at_start.give(result, false);
}

}  // namespace opmem::sandbox
