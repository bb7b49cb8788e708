#include "cli/traces/follow_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <tuple>

namespace opmem::cli {

void lock_until_exit(const std::filesystem::path& file) {
  const int opened = open(file.c_str(), O_RDWR | O_CLOEXEC);
  if (opened < 0) return;
  // `--follow` holds the lock briefly when it polls. The run must never wait long for that.
  for (int tries = 0; tries < 10 && flock(opened, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
       ++tries) {
    usleep(1000);
  }
  // A mapping keeps the lock.
  std::ignore = mmap(nullptr, 1, PROT_NONE, MAP_SHARED, opened, 0);
  close(opened);
}

bool is_locked(const std::filesystem::path& file) {
  const int opened = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (opened < 0) return false;
  const bool locked = flock(opened, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(opened);
  return locked;
}

}  // namespace opmem::cli
