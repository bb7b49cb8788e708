#include "overlay.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <opmem/detail/sandbox_shortcut.h>
#include <sys/statvfs.h>

#include <array>

#include "strings/strings.h"

namespace opmem::sandbox {
namespace {

namespace shortcut = detail::sandbox_shortcut;

struct stat status_of(const std::string& location) {
  struct stat status {};
  checked(lstat(location.c_str(), &status));
  return status;
}

// The same time and size then tell that a copy was left alone.
void copy_times(const struct stat& real, const std::string& copy) {
  const std::array times{real.st_atim, real.st_mtim};
  utimensat(AT_FDCWD, copy.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

// Said at once, since the program gets only ENOSPC.
void require_room(const std::string& real, const std::string& scratch) {
  struct statvfs disk {};
  checked(statvfs(scratch.c_str(), &disk));
  const auto bytes = static_cast<std::uint64_t>(status_of(real).st_blocks) * 512;
  if (bytes < disk.f_bavail * disk.f_frsize) return;
  fmt::print(stderr,
             "opmem: the program opens {} for writing, and the sandbox has no room for a copy. "
             "Open it for reading, or set TMPDIR to a larger disk\n",
             report::printable(real));
  fail(ENOSPC);
}

}  // namespace

Overlay::Overlay(const std::filesystem::path& scratch)
    : root_(scratch / shortcut::kChanges), allowed_{"/proc", "/sys"} {
  checked(mkdir(root_.c_str(), S_IRWXU));
  with_stub(folder_of(scratch));
  hidden_.insert(scratch);
}

void Overlay::keep(const std::string& path) {
  if (entry_at(path).is_in_place() || access(path.c_str(), F_OK) != 0) allow(path);
}

bool Overlay::is_allowed(const std::string& path) const {
  for (std::string folder = path;; folder = folder_of(folder)) {
    if (allowed_.contains(folder)) return true;
    if (folder == "/") return false;
  }
}

bool Overlay::writes_through(const Entry& entry) const {
  return (!entry.exists() || entry.is_in_place()) && is_allowed(entry.path);
}

void Overlay::require_writable(const Entry& entry, int mode) {
  checked(access(location(entry).c_str(), mode));
}

void Overlay::require_empty(const Entry& folder) {
  for (const std::string& name : names_in(folder)) {
    const Entry entry = child(folder, name);
    if (entry.exists()) fail(ENOTEMPTY);
    remove_stale_stub(entry);
  }
}

void Overlay::add_stub(const std::string& path, const std::string& real, bool is_folder) {
  const std::string stub = scratch_path(path);
  checked(is_folder ? mkdir(stub.c_str(), S_IRWXU) : mknod(stub.c_str(), S_IFREG | 0600, 0));
  stubs_[status_of(stub).st_ino] = real;
}

Entry Overlay::with_stub(const std::string& path) {
  if (path == "/") return root();
  const Entry folder = with_stub(folder_of(path));
  Entry entry = child(folder, name_of(path));
  if (!entry.exists()) fail(ENOENT);
  if (entry.scratch_inode != 0) return entry;
  if (entry.type == S_IFLNK) {  // A folder's listing tells links from files, so it gets a copy.
    std::filesystem::copy_symlink(entry.real, scratch_path(path));
    copy_times(status_of(entry.real), scratch_path(path));
  } else {
    add_stub(path, entry.real, entry.is_folder());
  }
  return child(folder, name_of(path));
}

// Inode numbers are reused, so a stub is forgotten with its last name.
void Overlay::remove_from_scratch(const std::string& path) {
  const std::string location = scratch_path(path);
  struct stat status {};
  if (lstat(location.c_str(), &status) != 0) return;
  checked(::remove(location.c_str()));
  if (S_ISDIR(status.st_mode) || status.st_nlink == 1) stubs_.erase(status.st_ino);
}

void Overlay::remove_stale_stub(const Entry& entry) {
  if (entry.scratch_inode != 0) remove_from_scratch(entry.path);
}

void Overlay::hide_real_at(const std::string& path) {
  const Entry folder = with_stub(folder_of(path));
  if (folder.real.empty()) return;
  const std::string real = joined(folder.real, name_of(path));
  if (faccessat(AT_FDCWD, real.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) != 0) return;
  hidden_.insert(real);
  const std::string flag = joined(folder_of(root_), shortcut::kHidesFiles);
  if (mknod(flag.c_str(), S_IFREG | 0600, 0) != 0 && errno != EEXIST) fail(errno);
}

std::string Overlay::copy_up(const Entry& file, bool keeps_contents) {
  std::string copy = scratch_path(file.path);
  const ino_t stub = with_stub(file.path).scratch_inode;
  const struct stat status = status_of(file.real);
  if (keeps_contents) {
    require_room(file.real, root_);
    copy_contents(file.real, copy);
    copy_times(status, copy);
  }
  const mode_t as_other_user = status.st_uid == geteuid() ? 0 : S_IRUSR | S_IWUSR;
  chmod(copy.c_str(), (status.st_mode & ACCESSPERMS) | as_other_user);
  stubs_.erase(stub);
  return copy;
}

void Overlay::make_real_folders(const std::string& folder) {
  if (access(folder.c_str(), F_OK) == 0) return;
  make_real_folders(folder_of(folder));
  checked(mkdir(folder.c_str(), ACCESSPERMS));
  made_folders_.push_back(folder);
}

void Overlay::show_real(const std::string& path, bool is_folder) {
  remove_from_scratch(path);
  if (entry_at(folder_of(path)).is_in_place()) {
    hidden_.erase(path);
  } else {
    with_stub(folder_of(path));
    add_stub(path, path, is_folder);
  }
}

std::string Overlay::prepare_scratch_folder(const std::string& path) {
  require_writable(entry_at(path), W_OK | X_OK);
  return scratch_path(with_stub(path).path);
}

std::string Overlay::prepare_to_create(const Entry& entry) {
  if (entry.exists()) fail(EEXIST);
  if (writes_through(entry)) {
    make_real_folders(folder_of(entry.path));
    if (entry.hides_real) unlink(entry.path.c_str());  // The program moved it, and has a copy.
    show_real(entry.path, false);
    return entry.path;
  }
  prepare_scratch_folder(folder_of(entry.path));
  remove_stale_stub(entry);
  return scratch_path(entry.path);
}

std::string Overlay::prepare_to_write(const Entry& file, bool keeps_contents) {
  if (file.real.empty() || writes_through(file)) return location(file);
  if (file.type == S_IFBLK) fail(EACCES);
  if (file.type != S_IFREG) return file.real;  // A terminal or a pipe, or an error to come.
  require_writable(file, W_OK);
  return copy_up(file, keeps_contents);
}

std::string Overlay::prepare_to_alter(const Entry& entry) {
  if (entry.real.empty() || writes_through(entry)) return location(entry);
  constexpr off_t kMostCopied = 16 << 20;  // `chmod -R` must not copy a data set's shards.
  if (entry.type != S_IFREG || status_of(entry.real).st_size > kMostCopied) return "";
  if (geteuid() != status_of(entry.real).st_uid) require_writable(entry, W_OK);
  return copy_up(entry, true);
}

void Overlay::make_folder(const Entry& entry, mode_t mode) {
  const std::string folder = prepare_to_create(entry);
  const mode_t mask = umask(0);  // `mode` has the program's own.
  const int result = mkdir(folder.c_str(), mode);
  umask(mask);
  checked(result);
  if (writes_through(entry)) show_real(entry.path, true);
}

void Overlay::remove(const Entry& entry) {
  if (entry.is_folder() && !entry.real.empty()) require_empty(entry);
  if (writes_through(entry)) {
    checked(::remove(entry.path.c_str()));
    return remove_from_scratch(entry.path);
  }
  require_writable(entry_at(folder_of(entry.path)), W_OK | X_OK);
  if (entry.is_folder()) require_empty(entry);
  remove_from_scratch(entry.path);
  hide_real_at(entry.path);
}

void Overlay::link(const Entry& from, const Entry& to) {
  if (from.is_folder()) fail(EPERM);
  if (to.exists()) fail(EEXIST);
  // A nameless file is reached through /proc, and lies in scratch.
  const bool is_nameless = is_within(from.path, "/proc");
  const bool is_real = !is_nameless && writes_through(from);
  if (is_real != writes_through(to)) fail(EXDEV);
  const std::string name = prepare_to_create(to);
  const std::string file =
      is_real || is_nameless ? from.path : scratch_path(with_stub(from.path).path);
  if (is_nameless && !is_in_scratch(std::filesystem::read_symlink(file))) fail(EXDEV);
  checked(
      linkat(AT_FDCWD, file.c_str(), AT_FDCWD, name.c_str(), is_nameless ? AT_SYMLINK_FOLLOW : 0));
}

void Overlay::rename(const Entry& from, const Entry& to) {
  if (from.path == to.path) return;
  if (is_within(to.path, from.path)) fail(EINVAL);
  if (to.exists() && to.is_folder() != from.is_folder()) fail(to.is_folder() ? EISDIR : ENOTDIR);
  if (to.is_folder()) require_empty(to);
  require_writable(entry_at(folder_of(from.path)), W_OK | X_OK);
  if (is_allowed(to.path)) return rename_to_real(from, to);

  // The program has finished a download that opmem has kept for it, so its own copy can go.
  if (from.real.empty() && to.is_in_place() && is_in_hub_cache(to.path) &&
      name_of(folder_of(to.path)) == "blobs" &&
      status_of(to.real).st_size == status_of(location(from)).st_size) {
    return remove(from);
  }
  // What leaves an allowed path would be lost with the scratch folder, so the real file stays.
  const bool leaves_allowed = writes_through(from);
  if (leaves_allowed && from.is_folder()) {
    fmt::print(stderr, "opmem: the program cannot move {} out of the paths of --allow-write\n",
               report::printable(from.path));
    fail(EACCES);
  }
  rename_in_scratch(from, to);
  if (leaves_allowed && from.type == S_IFREG) copy_up(entry_at(to.path), true);
}

void Overlay::rename_in_scratch(const Entry& from, const Entry& to) {
  prepare_scratch_folder(folder_of(to.path));
  const ino_t moved = with_stub(from.path).scratch_inode;
  if (moved == to.scratch_inode) return;  // Two names of one file.
  if (!to.exists()) remove_stale_stub(to);
  const bool drops_stub = to.exists() && to.scratch_inode != 0 &&
                          (to.is_folder() || status_of(scratch_path(to.path)).st_nlink == 1);
  checked(::rename(scratch_path(from.path).c_str(), scratch_path(to.path).c_str()));
  if (drops_stub) stubs_.erase(to.scratch_inode);
  hide_real_at(from.path);
  if (!from.is_folder()) return;
  for (auto& [real, path] : moved_) {
    if (is_within(path, from.path)) path = to.path + path.substr(from.path.size());
  }
  if (!from.real.empty()) moved_[from.real] = to.path;
}

void Overlay::rename_to_real(const Entry& from, const Entry& to) {
  const bool is_real = writes_through(from);
  if (!is_real && from.type != S_IFREG) fail(EXDEV);  // mv and shutil.move then copy it.
  make_real_folders(folder_of(to.path));
  if (is_real) {
    checked(::rename(from.path.c_str(), to.path.c_str()));
    std::error_code ignored;
    std::filesystem::remove(scratch_path(from.path), ignored);
    if (!ignored) stubs_.erase(from.scratch_inode);
  } else {
    const std::string partial = joined(folder_of(to.path), fmt::format(".opmem-{}.tmp", getpid()));
    try {
      copy_contents(location(from), partial);
      checked(::rename(partial.c_str(), to.path.c_str()));
    } catch (const std::system_error&) {
      unlink(partial.c_str());
      throw;
    }
    remove(from);
  }
  show_real(to.path, from.is_folder());
}

}  // namespace opmem::sandbox
