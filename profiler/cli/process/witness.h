// A second child of `opmem run`, which stands where the command does and tells of the signals that
// reach it. Those came to the group or to every process, so the command has had them too.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace opmem::cli {

/// The bytes on the socket between the two. The witness also sends the numbers of signals.
enum class Word : char {
  kCatchUp = 0,  // Comes back once all earlier signals have been told.
  kFollowing,    // `opmem run` is about to stop because the command has.
  kResumed,
};

class Witness {
 public:
  /// Every signal must be blocked. If it cannot start, it says so, and sees nothing.
  Witness(pid_t command_id, const std::vector<std::string>& command);
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness();

  pid_t id() const { return id_; }
  /// For poll(); negative once the witness is gone.
  int descriptor() const { return socket_; }

  void tell(Word word) const;
  /// The signals that it has told of since the last call. With `all`, waits for all that it has
  /// had.
  std::vector<int> signals(bool all);

 private:
  pid_t id_ = -1;
  int socket_ = -1;
};

}  // namespace opmem::cli
