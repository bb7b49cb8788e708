#pragma once

#include <filesystem>

#include "trace/snapshot.h"

namespace opmem::trace {

struct OpenedFile {
  Snapshot snapshot;
  bool has_writer = false;
  bool ended_early = false;
  bool damaged = false;  // It is cut short, or a slot makes no sense.
};

/// Which checkpoint to read from: the older keeps more events, and the newer is safer from a
/// writer that is still reusing chunks.
enum class From { kOlderCheckpoint, kNewerCheckpoint };

/// Indexes a trace file. Throws FormatError or std::system_error.
OpenedFile open_file(const std::filesystem::path& path, From from);

}  // namespace opmem::trace
