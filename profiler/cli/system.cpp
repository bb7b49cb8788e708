#include "system.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>

namespace opmem::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void become(const std::vector<std::string>& command, pid_t parent) {
  // SIGKILL cannot be passed on, so the kernel does it for us.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  execvp(arguments[0], arguments.data());
  const int error = errno;
  std::fprintf(stderr, "opmem: cannot run %s: %s\n", arguments[0], std::strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

// The number in a file, or the one after `key` in a file of such pairs.
std::optional<std::int64_t> read_number(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  std::int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

void read_group(const fs::path& mount, const fs::path& group, const char* limit_file,
                const char* events_file, Cgroup& result) {
  constexpr std::int64_t kUnlimited = std::int64_t{1} << 60;  // Version 1 writes a huge number.
  // In a container our group may be mounted as the root, so missing folders are passed over.
  for (fs::path at = group.relative_path();; at = at.parent_path()) {
    const auto limit = read_number(mount / at / limit_file);
    if (limit && *limit < result.limit.value_or(kUnlimited)) result.limit = limit;
    if (!result.oom_kills) result.oom_kills = read_number(mount / at / events_file, "oom_kill");
    if (at.empty()) return;
  }
}

}  // namespace

fs::path program_folder() { return fs::canonical("/proc/self/exe").parent_path(); }

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool stderr_is_terminal() { return isatty(STDERR_FILENO) != 0; }

Ending run_command(const std::vector<std::string>& command) {
  sigset_t watched;
  sigset_t original;
  sigemptyset(&watched);
  for (const int signal :
       {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH}) {
    sigaddset(&watched, signal);
  }
  sigprocmask(SIG_BLOCK, &watched, &original);
  const auto on_child_exit = std::signal(SIGCHLD, SIG_DFL);  // If ignored, there is no status.

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (child == 0) {
    std::signal(SIGCHLD, on_child_exit);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    become(command, parent);
  }

  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int signal = sigwaitinfo(&watched, &info);
    // What the terminal sends, such as Ctrl-C, has reached the command already.
    const bool from_terminal = info.si_code == SI_KERNEL && signal != SIGHUP && signal != SIGALRM;
    if (signal > 0 && signal != SIGCHLD && !from_terminal && info.si_pid != child)
      kill(child, signal);
  }
  // Signals that were meant for the command must not cut our report short.
  const timespec no_wait{};
  while (sigtimedwait(&watched, nullptr, &no_wait) > 0) {
  }
  sigprocmask(SIG_SETMASK, &original, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // Nor must a closed stderr change the exit status.
  return WIFSIGNALED(status) ? Ending{128 + WTERMSIG(status), WTERMSIG(status)}
                             : Ending{WEXITSTATUS(status), 0};
}

void end_like(const Ending& ending) {
  std::fflush(nullptr);
  if (ending.signal != 0) {
    prctl(PR_SET_DUMPABLE, 0);  // Our core file would replace the command's.
    std::signal(ending.signal, SIG_DFL);
    std::raise(ending.signal);
  }
  std::exit(ending.status);
}

Cgroup read_cgroup(const fs::path& root) {
  const fs::path mount = root / "sys/fs/cgroup";
  Cgroup result;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // "id:controllers:path"
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const fs::path group = line.substr(second + 1);
    if (controllers.empty()) {
      read_group(mount, group, "memory.max", "memory.events", result);
    } else if (controllers.find("memory") != std::string::npos) {
      read_group(mount / "memory", group, "memory.limit_in_bytes", "memory.oom_control", result);
    }
  }
  return result;
}

}  // namespace opmem::cli
