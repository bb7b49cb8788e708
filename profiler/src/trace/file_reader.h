#pragma once

#include <filesystem>

#include "trace/file_layout.h"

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

/// Throws FormatError or std::system_error.
FileHeader read_header(const os::File& file);

/// Whether the header says that the profile has gone on without the file.
bool has_ended_early(const os::File& file);

/// Indexes a trace file. Throws FormatError or std::system_error.
OpenedFile open_file(const std::filesystem::path& path, From from);

}  // namespace opmem::trace
