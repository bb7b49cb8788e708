// The files as the program sees them: the real ones, with its own changes on top.
//
// The changes are a tree in the scratch folder, at the paths that the program knows them by. An
// entry there either has its own contents, or is a *stub*: an empty file or a folder that stands
// for a real one. So the kernel does every rename and removal, and moving a real file copies
// nothing. Methods throw the error that the program is to get.
#pragma once

#include <sys/stat.h>

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "fit/sandbox/effects.h"

namespace opmem::sandbox {

struct Entry {
  std::string path;       ///< As the program sees it: absolute, and with no link in its folders.
  std::string real = {};  ///< The real file behind it. Empty if it is new or has been copied.
  mode_t type = 0;        ///< As in S_IFMT; 0 if there is no such entry.
  ino_t inode = 0;
  ino_t scratch_inode = 0;  ///< 0 if the scratch folder has nothing at its path.
  bool hides_real = false;  ///< It is missing only because the program removed a real file.

  bool exists() const { return type != 0; }
  bool is_folder() const { return type == S_IFDIR; }
  bool is_in_place() const { return real == path; }
  /// A real folder in which the program has changed something.
  bool is_merged() const { return is_folder() && scratch_inode != 0 && !real.empty(); }
};

struct Lookup {
  Entry entry;
  int error = 0;  ///< Of a folder on the way. A missing last name is no error.
  /// If not, the kernel finds the same by the path as it was given.
  bool is_diverted = false;
};

/// Whose /proc/self is meant.
struct Caller {
  pid_t process;
  pid_t thread;
};

class Overlay {
 public:
  explicit Overlay(const std::filesystem::path& scratch);

  /// Writes at this path, and beneath it, reach the real files.
  void allow(const std::string& path) { allowed_.insert(path); }

  /// The same for opmem's own output, unless the program has moved or changed a real file there.
  void keep(const std::string& path);

  // Reading, in overlay_lookup.cpp.

  /// `path` is absolute. `follow` is about a link at its end.
  Lookup look_up(const std::string& path, bool follow, Caller caller);
  Entry child(const Entry& folder, const std::string& name);
  /// Candidates for a merged folder's entries: `child` says which exist.
  std::vector<std::string> names_in(const Entry& folder) const;
  /// Where the kernel finds the entry.
  std::string location(const Entry& entry) const;
  std::string scratch_path(const std::string& path) const { return root_ + path; }
  bool is_in_scratch(const std::string& location) const { return is_within(location, root_); }
  bool is_stub(ino_t scratch_inode) const { return stubs_.contains(scratch_inode); }
  /// The path that the program knows a location by.
  std::string path_of(const std::string& location) const;

  // Writing, in overlay.cpp. Those that return a location leave the call itself to the kernel.

  std::string prepare_to_create(const Entry& entry);
  std::string prepare_to_write(const Entry& file, bool keeps_contents);
  /// For a new mode, owner, time or attribute. Empty if the change is to be dropped.
  std::string prepare_to_alter(const Entry& entry);
  /// For sockets and nameless files, which never reach the real folder.
  std::string prepare_scratch_folder(const std::string& path);

  void make_folder(const Entry& entry, mode_t mode);
  void remove(const Entry& entry);
  void link(const Entry& from, const Entry& to);
  void rename(const Entry& from, const Entry& to);

  /// Whether a change to it is a change to the real file.
  bool writes_through(const Entry& entry) const;

  // The end, in overlay_changes.cpp.

  std::vector<Change> changes();
  /// Removes the real folders that were made for an allowed file, if that is gone again.
  void remove_unused_folders() const;

 private:
  Entry root() const;
  /// By a path with no link in it.
  Entry entry_at(const std::string& path);
  bool is_allowed(const std::string& path) const;
  void require_writable(const Entry& entry, int mode);
  void require_empty(const Entry& folder);

  /// Gives an existing entry, and each folder above it, a stub if it has nothing in scratch.
  Entry with_stub(const std::string& path);
  void add_stub(const std::string& path, const std::string& real, bool is_folder);
  void remove_from_scratch(const std::string& path);
  /// Of a missing entry. The program may be creating a file there just now, which must stay.
  void remove_stale_stub(const Entry& entry);
  /// Turns a file's stub into a copy.
  std::string copy_up(const Entry& file, bool keeps_contents);
  void hide_real_at(const std::string& path);

  void make_real_folders(const std::string& folder);
  /// From now on the program finds the real entry at this path.
  void show_real(const std::string& path, bool is_folder);
  void rename_in_scratch(const Entry& from, const Entry& to);
  void rename_to_real(const Entry& from, const Entry& to);

  void add_changes(const Entry& folder, std::vector<Change>& changes);

  std::string root_;
  std::unordered_map<ino_t, std::string> stubs_;  // The real path that each stands for.
  std::set<std::string> hidden_;                  // Real paths that were removed or moved away.
  std::map<std::string, std::string> moved_;      // Real folders, and where the program sees them.
  std::set<std::string> allowed_;
  std::vector<std::string> made_folders_;
};

std::string joined(const std::string& folder, const std::string& name);
std::string folder_of(const std::string& path);
std::string name_of(const std::string& path);

/// Whether it is part of a cache of the Hugging Face Hub, which opmem fills for the program.
bool is_in_hub_cache(const std::string& path);

}  // namespace opmem::sandbox
