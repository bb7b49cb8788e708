#include "scratch_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

namespace opmem::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kScratchPrefix = "opmem-scratch-";
constexpr const char* kLockName = "opmem.lock";  // Locked for as long as the folder is in use.

// The program may have left folders that cannot be written.
void remove_tree(const fs::path& folder) {
  std::error_code error;
  fs::permissions(folder, fs::perms::owner_all, error);
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (fs::is_directory(entry.symlink_status(error))) remove_tree(entry);
  }
  fs::remove_all(folder, error);
}

void remove_abandoned(const fs::path& parent) {
  std::error_code ignored;
  for (const fs::path& folder : fs::directory_iterator(parent, ignored)) {
    struct stat status {};
    if (!folder.filename().native().starts_with(kScratchPrefix) ||
        lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
        status.st_uid != geteuid()) {
      continue;
    }
    const int lock = open((folder / kLockName).c_str(), O_RDWR | O_CLOEXEC);
    if (lock < 0) continue;
    if (flock(lock, LOCK_EX | LOCK_NB) == 0) remove_tree(folder);
    close(lock);
  }
}

// It gets its name only once it is locked. Where locks do not work, it never does.
Descriptor lock_in(const fs::path& folder) {
  const fs::path unnamed = folder / "new.lock";
  Descriptor lock(open(unnamed.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) fs::rename(unnamed, folder / kLockName);
  return lock;
}

}  // namespace

ScratchFolder::ScratchFolder() {
  std::error_code error;
  const fs::path given = fs::temp_directory_path(error);
  if (error) throw std::system_error(error, "TMPDIR is no folder for scratch files");
  const fs::path parent = fs::canonical(given);
  remove_abandoned(parent);
  std::string name = parent / (std::string(kScratchPrefix) + "XXXXXX");
  if (mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot create " + name);
  }
  path_ = name;
  const Descriptor lock = lock_in(path_);
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC));
  const Descriptor watched(ends[0]);
  lifeline_ = Descriptor(ends[1]);
  remover_ = checked(fork());
  if (remover_ != 0) return;
  detach({watched.get(), lock.get()});
  char nothing = 0;
  if (read(watched.get(), &nothing, 1) == 0) remove_tree(path_);
  _exit(0);
}

ScratchFolder::~ScratchFolder() {
  remove_tree(path_);
  kill(remover_, SIGKILL);
  waitpid(remover_, nullptr, 0);
}

}  // namespace opmem::sandbox
