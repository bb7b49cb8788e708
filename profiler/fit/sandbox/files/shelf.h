// Hides for a while what the program has written since some moment. A rank that is played after
// rank 0 must not start from the checkpoints that rank 0 wrote later.
#pragma once

#include "overlay_mark.h"

namespace opmem::sandbox {

class Shelf {
 public:
  explicit Shelf(Overlay& overlay) : overlay_(overlay) {}

  void note(const std::string& moment);
  /// Where a real file was overwritten since, that one shows again.
  void set_aside(const std::string& moment);
  /// A file that was written at the same path meanwhile stays.
  void bring_back();

 private:
  using Versions = std::map<std::string, Version>;

  std::filesystem::path folder() const;

  Overlay& overlay_;
  std::map<std::string, Versions> moments_;
  std::vector<std::filesystem::path> homes_;  // Of the entries in folder(), which are numbered.
  std::size_t left_ = 0;
};

}  // namespace opmem::sandbox
