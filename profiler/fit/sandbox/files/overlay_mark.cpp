#include "overlay_mark.h"

namespace opmem::sandbox {
namespace {

Version version_at(const std::string& location) {
  struct stat status {};
  checked(lstat(location.c_str(), &status));
  return version_of(status);
}

}  // namespace

Version version_of(const struct stat& status) {
  const auto inode = static_cast<std::int64_t>(status.st_ino);
  if (S_ISDIR(status.st_mode)) return {inode, status.st_mode};
  return {inode, status.st_mode, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

OverlayMark::OverlayMark(const Overlay& overlay) : overlay_(overlay) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(overlay.scratch_path("")))
    versions_[entry.path()] = version_at(entry.path());
}

void OverlayMark::rewind(Overlay& overlay) const {
  std::vector<std::filesystem::path> added;
  std::size_t unchanged = 0;
  for (std::filesystem::recursive_directory_iterator at(overlay.scratch_path("")), end; at != end;
       ++at) {
    if (const auto known = versions_.find(at->path()); known != versions_.end()) {
      unchanged += known->second == version_at(at->path()) ? 1 : 0;
    } else {
      added.push_back(at->path());
      at.disable_recursion_pending();
    }
  }
  if (unchanged != versions_.size()) fail(ESTALE);
  for (const std::filesystem::path& path : added) remove_all(path);
  overlay.remove_unused_folders();
  overlay = overlay_;
}

}  // namespace opmem::sandbox
