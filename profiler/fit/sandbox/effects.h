// What a program tried to do to the world outside its sandbox.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "scratch_folder.h"

namespace opmem::sandbox {

struct Change {
  enum class Kind { kOverwritten, kRemoved, kCreated };
  Kind kind;
  std::string path;  ///< Absolute.
  /// The file in the scratch folder with the new bytes. Empty if the path was removed, or if a real
  /// file was only moved there.
  std::string contents = {};
};

struct Refusal {
  enum class Kind { kConnection, kUpload };
  Kind kind;
  std::string target;  ///< "example.com:443", a socket's path, or a repository on the Hub.
  std::string place;   ///< The program's line, or else the name of its executable.
};

struct Effects {
  std::vector<Change> changes;      ///< Sorted by path. Caches and shared memory are left out.
  std::vector<Refusal> refusals;    ///< Each once, in order.
  std::vector<std::string> killed;  ///< The executables that outlived the command.
  std::shared_ptr<const ScratchFolder> scratch;
};

/// For passing them between processes, without the scratch folder.
std::string serialize(const Effects& effects);
Effects deserialize(const std::string& bytes);

/// Moves what the program wrote into a new folder of `parent`, and returns that: `files`, or else
/// `files-2` and so on. Paths are relative to the working folder, and others go under `_root`.
/// Returns an empty path if it wrote nothing.
std::filesystem::path keep_files(const Effects& effects, const std::filesystem::path& parent);

}  // namespace opmem::sandbox
