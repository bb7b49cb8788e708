#include "sandbox.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <opmem/detail/sandbox_messages.h>
#include <opmem/detail/sandbox_shortcut.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "filter.h"
#include "supervisor.h"

namespace opmem::sandbox {
namespace {

[[noreturn]] void supervise(const Options& options, const ScratchFolder& scratch, HubProxy& hub,
                            int channel) {
  try {
    detach({STDERR_FILENO, channel, hub.descriptor(), scratch.lifeline()});
    std::signal(SIGCHLD, SIG_DFL);
    const std::string bytes = serialize(Supervisor(options, scratch.path(), hub).serve(channel));
    send(channel, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    _exit(0);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opmem: the sandbox failed, and ends the program: %s\n", error.what());
    _exit(1);
  }
}

// Clients differ in which spelling they prefer.
void bypass_web_proxy() {
  const char* own = std::getenv("no_proxy");
  if (own == nullptr) own = std::getenv("NO_PROXY");
  const std::string hosts = own != nullptr ? own : "";
  if (hosts == "*") return;
  for (const char* const variable : {"no_proxy", "NO_PROXY"})
    setenv(variable, (hosts + (hosts.empty() ? "" : ",") + "127.0.0.1").c_str(), 1);
}

void use_hub_proxy(int port) {
  setenv("HF_ENDPOINT", fmt::format("http://127.0.0.1:{}", port).c_str(), 1);
  setenv("HF_HUB_DISABLE_XET", "1", 1);  // It would connect to servers of its own.
  setenv("HF_HUB_DISABLE_TELEMETRY", "1", 1);
  bypass_web_proxy();
}

}  // namespace

Sandbox::Sandbox(Options options) : scratch_(std::make_shared<ScratchFolder>()) {
  if (!options.hub_command.empty()) options.hub_command.push_back(scratch_->path());
  HubProxy hub(options.hub_command);
  hub_port_ = hub.port();
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()));
  channel_ = Descriptor(ends[0]);
  {
    const Descriptor far_end(ends[1]);
    supervisor_ = checked(fork());
    if (supervisor_ == 0) supervise(options, *scratch_, hub, far_end.get());
  }
  try {
    probe();
  } catch (const Unavailable&) {
    finish();
    throw;
  }
}

Sandbox::~Sandbox() {
  if (supervisor_ != 0) finish();
}

void Sandbox::be_traced() const {
  const auto attempt = [](const char* what, auto step) {
    try {
      step();
    } catch (const std::system_error& error) {
      throw Unavailable(fmt::format("the system refuses {} ({})", what, error.code().message()));
    }
  };
  attempt("ptrace", [&] {
    prctl(PR_SET_PTRACER, supervisor_);  // Yama would let only an ancestor trace us.
    const pid_t own = getpid();
    int error = EPIPE;
    checked(send(channel_.get(), &own, sizeof own, MSG_NOSIGNAL));
    checked(recv(channel_.get(), &error, sizeof error, MSG_WAITALL));
    if (error != 0) fail(error);
  });
  attempt("a seccomp filter", install_filter);
  // The first call is answered for us. The second has its path replaced, and is then made again.
  namespace messages = detail::sandbox_messages;
  if (!messages::send(messages::kHello) || access((scratch_->path() / "files").c_str(), F_OK) != 0)
    throw Unavailable("the system does not let a tracer change a system call");
}

// So that a refusal comes before anything has started.
void Sandbox::probe() const {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC));
  const Descriptor answer(ends[0]);
  const pid_t child = fork();
  if (child == 0) {
    std::string text = "\n";
    try {
      be_traced();
    } catch (const Unavailable& error) {
      text = error.what();
    }
    _exit(write(ends[1], text.data(), text.size()) < 0 ? 1 : 0);
  }
  close(ends[1]);
  std::array<char, 256> text{};
  const ssize_t size = TEMP_FAILURE_RETRY(read(answer.get(), text.data(), text.size() - 1));
  if (child > 0) waitpid(child, nullptr, 0);
  if (size <= 0) throw Unavailable("the system ended the process that tried it");
  if (size > 1) throw Unavailable(text.data());
}

void Sandbox::enter() const {
  try {
    be_traced();
  } catch (const Unavailable& error) {
    std::fprintf(stderr, "opmem: cannot enter the sandbox: %s\n", error.what());
    _exit(2);
  }
  setenv(detail::sandbox_shortcut::kScratchVariable, scratch_->path().c_str(), 1);
  if (hub_port_ >= 0) use_hub_proxy(hub_port_);
  // A folder that the program makes lies on the scratch folder's disk.
  setenv("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1", 0);
  // LeakSanitizer's check at exit uses ptrace too, and fails the program if it cannot.
  const char* const own = std::getenv("LSAN_OPTIONS");
  setenv("LSAN_OPTIONS", fmt::format("{}:detect_leaks=0", own != nullptr ? own : "").c_str(), 1);
}

Effects Sandbox::finish() {
  shutdown(channel_.get(), SHUT_WR);
  std::string bytes;
  std::array<char, 1 << 16> piece;
  for (ssize_t size = 0;
       (size = TEMP_FAILURE_RETRY(read(channel_.get(), piece.data(), piece.size()))) > 0;)
    bytes.append(piece.data(), size);
  waitpid(std::exchange(supervisor_, 0), nullptr, 0);
  Effects effects = deserialize(bytes);
  effects.scratch = scratch_;
  return effects;
}

}  // namespace opmem::sandbox
