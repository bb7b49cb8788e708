// A state of the overlay to return to, so that each trial forked from one process finds the same
// files.
#pragma once

#include <array>

#include "overlay.h"

namespace opmem::sandbox {

/// The inode, the mode and, but for a folder, the size and the time of the last change.
using Version = std::array<std::int64_t, 5>;
Version version_of(const struct stat& status);

class OverlayMark {
 public:
  explicit OverlayMark(const Overlay& overlay);

  /// Removes what is new. Fails with ESTALE if an entry that was in the scratch folder has changed.
  void rewind(Overlay& overlay) const;

 private:
  Overlay overlay_;
  std::map<std::string, Version> versions_;
};

}  // namespace opmem::sandbox
