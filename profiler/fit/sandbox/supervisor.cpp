#include "supervisor.h"

#include <fcntl.h>
#include <opmem/detail/sandbox_messages.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>

#include "files/file_calls.h"
#include "files/sparse_writes.h"

namespace opmem::sandbox {
namespace {

// For a helper, such as tee, that ends just after the command.
constexpr std::chrono::seconds kGrace{1};

}  // namespace

Supervisor::Supervisor(const Options& options, const std::filesystem::path& scratch, HubProxy& hub)
    : hub_(hub), overlay_(scratch), network_(overlay_, hub, options.allows_network) {
  for (const std::filesystem::path& path : options.writable) overlay_.allow(path);
}

bool Supervisor::admit(int channel) {
  pid_t process = 0;
  if (recv(channel, &process, sizeof process, MSG_WAITALL) != sizeof process) return false;
  int error = 0;
  try {
    tracer_.attach(process);
  } catch (const std::system_error& failure) {
    error = failure.code().value();
  }
  send(channel, &error, sizeof error, MSG_NOSIGNAL);
  return error == 0;
}

Effects Supervisor::serve(int channel) {
  if (!admit(channel) || tracer_.run() != 0 || !admit(channel)) return {};
  // The tracer waits only for processes, so a child waits for the channel's end.
  const pid_t watcher = checked(fork());
  if (watcher == 0) {
    char nothing = 0;
    _exit(read(channel, &nothing, 1) == 0 ? 0 : 1);
  }
  for (pid_t ended = 0; (ended = tracer_.run()) != watcher && ended != 0;) hub_.has_ended(ended);
  hub_.stop();
  Effects effects;
  effects.killed = tracer_.finish(kGrace);
  shelf_.bring_back();
  effects.changes = overlay_.changes();
  effects.refusals = network_.refusals();
  overlay_.remove_unused_folders();
  return effects;
}

void Supervisor::handle(Request& request) {
  switch (request.call.number) {
    case SYS_getdents64:
      return folders_.get_entries(request);
    case SYS_getcwd:
      return folders_.get_working_folder(request);
    case SYS_write:
    case SYS_pwrite64:
    case SYS_writev:
      return write_sparsely(overlay_, request);
    case SYS_sendfile:
    case SYS_copy_file_range:
      return copy_sparsely(overlay_, request);
    case SYS_bind:
    case SYS_listen:
    case SYS_connect:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
      return network_.handle(request);
    case SYS_kill:
    case SYS_rt_sigqueueinfo:
    case SYS_pidfd_send_signal:
      return check_signal(request);
    default:
      if (!take_message(request)) handle_file_call(overlay_, request);
  }
}

// Its folders need not exist yet. If the program has cleared away the folder of the traces, that
// comes back, so that later processes are profiled.
std::string Supervisor::resolved(const Thread& thread, const std::filesystem::path& path) {
  const Lookup found = look_up_for(overlay_, thread, AT_FDCWD, path, true);
  if (found.error == ENOENT && path.has_parent_path() && path.filename() != "..") {
    const std::string folder = resolved(thread, path.parent_path());
    if (access(folder.c_str(), F_OK) == 0) overlay_.make_folder({folder}, S_IRWXU);
    return joined(folder, path.filename());
  }
  if (found.error != 0) fail(found.error);
  return found.entry.path;
}

bool Supervisor::take_message(Request& request) {
  namespace messages = detail::sandbox_messages;
  const Call& call = request.call;
#if defined(SYS_access)
  if (call.number != SYS_access) return false;
  std::string text = request.thread.read_path(call.arguments[0]);
#else
  if (call.number != SYS_faccessat) return false;
  std::string text = request.thread.read_path(call.arguments[1]);
#endif
  const auto takes = [&](std::string_view word) {
    const bool has_word = text.starts_with(word);
    if (has_word) text.erase(0, word.size());
    return has_word;
  };
  const auto first = [&] { return text.substr(0, text.find('\n')); };
  const auto second = [&] { return text.substr(text.find('\n') + 1); };
  if (!takes(messages::kPrefix)) return false;
  if (takes(messages::kKeep)) {
    overlay_.keep(resolved(request.thread, text));
  } else if (takes(messages::kHolds)) {
    if (overlay_.writes_through({resolved(request.thread, text)})) fail(EPERM);
  } else if (takes(messages::kRefused)) {
    network_.explain_refusal(request.thread.id, first(), second());
  } else if (takes(messages::kUpload)) {
    network_.add_upload(first(), second());
  } else if (takes(messages::kNote)) {
    shelf_.note(text);
  } else if (takes(messages::kSetAside)) {
    shelf_.set_aside(text);
  } else if (takes(messages::kBringBack)) {
    shelf_.bring_back();
  } else if (takes(messages::kMark)) {
    if (tracer_.processes().size() != 1) fail(EBUSY);
    mark_.emplace(overlay_);
  } else if (takes(messages::kRewind)) {
    rewind(request.thread.process);
  }
  request.result = 0;
  return true;
}

// The sender asks again until the other processes have ended.
void Supervisor::rewind(pid_t kept) {
  if (!mark_) fail(EINVAL);
  const std::vector<pid_t> processes = tracer_.processes();
  for (const pid_t process : processes) {
    if (process != kept) kill(process, SIGKILL);
  }
  if (processes.size() > 1) fail(EAGAIN);
  shelf_.bring_back();
  mark_->rewind(overlay_);
}

// A launch script may begin with `pkill python`, which must not end the user's real jobs.
void Supervisor::check_signal(Request& request) const {
  const Call& call = request.call;
  const int first = call.descriptor(0);
  const pid_t target =
      call.number == SYS_pidfd_send_signal ? request.thread.process_at(first) : first;
  const int signal = call.descriptor(1);
  if (signal == 0 || tracer_.has_seen(target)) return;
  request.result = 0;
  if (target > 0) return void(checked(kill(target, 0)));
  if (call.number != SYS_kill) fail(ESRCH);
  // The command starts in the user's own process group, and `trap "kill 0" EXIT` is common.
  const pid_t caller = request.thread.process;
  const pid_t group = target == 0 ? getpgid(caller) : -target;
  request.result = -ESRCH;
  for (const pid_t process : tracer_.processes()) {
    if (target == -1 ? process == caller : getpgid(process) != group) continue;
    checked(kill(process, signal));
    request.result = 0;
  }
}

}  // namespace opmem::sandbox
