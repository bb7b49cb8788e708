#pragma once

#include "posix.h"

namespace opmem::sandbox {

/// A temporary folder that is removed even if this process is killed: a child waits to do that. If
/// the child is killed too, the next ScratchFolder removes it.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  /// Absolute, with no link in it.
  const std::filesystem::path& path() const { return path_; }
  /// A forked child that keeps this open delays the removal until it ends.
  int lifeline() const { return lifeline_.get(); }

 private:
  std::filesystem::path path_;
  Descriptor lifeline_;
  pid_t remover_ = -1;
};

}  // namespace opmem::sandbox
