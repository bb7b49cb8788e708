#include "shelf.h"

namespace opmem::sandbox {
namespace {

namespace fs = std::filesystem;

// `visit` returns whether to go into a folder. Workers may remove their files meanwhile.
void walk_versions(const fs::path& folder, const auto& visit) {
  std::error_code ignored;
  const std::vector<fs::directory_entry> entries(fs::directory_iterator(folder, ignored), {});
  for (const fs::directory_entry& entry : entries) {
    struct stat status {};
    if (lstat(entry.path().c_str(), &status) != 0) continue;
    if (visit(entry.path(), status) && S_ISDIR(status.st_mode)) walk_versions(entry.path(), visit);
  }
}

void merge_into(const fs::path& from, const fs::path& home) {
  std::error_code ignored;
  const fs::file_status there = fs::symlink_status(home, ignored);
  if (!fs::exists(there)) return fs::rename(from, home, ignored);
  if (!fs::is_directory(there) || !fs::is_directory(fs::symlink_status(from, ignored))) return;
  const std::vector<fs::directory_entry> entries(fs::directory_iterator(from, ignored), {});
  for (const fs::path& each : entries) merge_into(each, home / each.filename());
}

}  // namespace

fs::path Shelf::folder() const {
  return fs::path(overlay_.scratch_path("")).parent_path() / "shelf";
}

void Shelf::note(const std::string& moment) {
  Versions& versions = moments_[moment] = {};
  walk_versions(overlay_.scratch_path(""), [&](const fs::path& path, const struct stat& status) {
    versions[path] = version_of(status);
    return true;
  });
}

void Shelf::set_aside(const std::string& moment) {
  const auto noted = moments_.find(moment);
  if (noted == moments_.end()) fail(EINVAL);
  fs::create_directory(folder());
  walk_versions(overlay_.scratch_path(""), [&](const fs::path& path, const struct stat& status) {
    const auto known = noted->second.find(path);
    const bool is_as_then = known != noted->second.end() && known->second == version_of(status);
    if (is_as_then || overlay_.is_stub(status.st_ino)) return true;
    fs::rename(path, folder() / std::to_string(homes_.size()));
    homes_.push_back(path);
    return false;
  });
}

void Shelf::bring_back() {
  for (; !homes_.empty(); homes_.pop_back()) {
    const fs::path aside = folder() / std::to_string(homes_.size() - 1);
    merge_into(aside, homes_.back());
    // What is left stays until the end, as the overlay may know a stub in it by its inode.
    std::error_code ignored;
    fs::rename(aside, folder() / ("left-" + std::to_string(left_++)), ignored);
  }
}

}  // namespace opmem::sandbox
