// Follows every thread of the program with ptrace, and hands each filtered call to a handler.
#pragma once

#include <chrono>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "registers.h"

namespace opmem::sandbox {

class Tracer {
 public:
  using Handler = std::function<void(Request&)>;
  explicit Tracer(Handler handler) : handler_(std::move(handler)) {}

  /// Takes a process, and all that it will start. They are killed if this process dies.
  void attach(pid_t process);

  /// Serves the program until a child of ours that is not traced ends, and returns its id. Returns
  /// 0 once there is nothing left to wait for.
  pid_t run();
  /// Serves what is left of the program for this long, then kills it. Returns the killed
  /// executables' names.
  std::vector<std::string> finish(std::chrono::milliseconds grace);

  std::vector<pid_t> processes() const;
  /// Whether this is, or was, one of the program's processes or threads.
  bool has_seen(pid_t id) const { return seen_.contains(id); }

 private:
  /// A call whose end we wait for.
  struct Pending {
    Registers at_start;
    Request request;
  };

  /// False if it was the end of a child that is not traced.
  bool handle_event(pid_t id, int status);
  void add(pid_t id);
  void forget(pid_t id);
  void on_call(pid_t id);
  void on_return(pid_t id);
  void resume(pid_t id, int signal = 0) const;

  Handler handler_;
  std::unordered_map<pid_t, pid_t> process_of_;  // Of each living thread.
  std::unordered_set<pid_t> seen_;
  std::unordered_map<pid_t, Pending> pending_;
  std::unordered_map<pid_t, std::vector<std::uint64_t>> free_staging_;  // Of each process.
};

}  // namespace opmem::sandbox
