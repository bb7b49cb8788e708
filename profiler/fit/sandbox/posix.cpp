#include "posix.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <vector>

namespace opmem::sandbox {

void detach(std::initializer_list<int> kept) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  setsid();
  std::vector<int> open;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  for (const int number : open) {
    if (std::find(kept.begin(), kept.end(), number) == kept.end()) close(number);
  }
}

void copy_contents(const std::string& from, const std::string& to) {
  const Descriptor source(open(from.c_str(), O_RDONLY | O_CLOEXEC));
  const Descriptor copy(open(to.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  struct stat status {};
  checked(fstat(source.get(), &status));
  if (ioctl(copy.get(), FICLONE, source.get()) != 0) {
    for (off_t at = 0; (at = lseek(source.get(), at, SEEK_DATA)) >= 0;) {
      const off_t end = checked(lseek(source.get(), at, SEEK_HOLE));
      checked(lseek(copy.get(), at, SEEK_SET));
      while (at < end) {
        if (checked(sendfile(copy.get(), source.get(), &at, end - at)) == 0) at = end;
      }
    }
    if (errno != ENXIO) fail(errno);
    checked(ftruncate(copy.get(), status.st_size));
  }
  fchmod(copy.get(), status.st_mode & ACCESSPERMS);
}

bool is_within(std::string_view path, std::string_view folder) {
  if (!path.starts_with(folder)) return false;
  return path.size() == folder.size() || folder == "/" || path[folder.size()] == '/';
}

}  // namespace opmem::sandbox
