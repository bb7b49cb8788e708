// Finds and loads the traces that a command is given.
#pragma once

#include <opmem/report.h>

namespace opmem::cli {

struct Trace {
  std::filesystem::path path;
  Report report;
  Process process;
  std::int64_t weight = 0;  // The sum of its devices' peaks.

  /// "rank 1 (pid 4242 on node7)".
  std::string label() const;
  bool has_warning(std::string_view kind) const;
};

/// The *.opmem files in a folder and beneath it, sorted.
std::vector<std::filesystem::path> traces_in(const std::filesystem::path& folder);

/// Shows progress on a terminal if it takes long. Throws Error.
Trace load_trace(const std::filesystem::path& path);

struct Loaded {
  std::vector<Trace> traces;  // Heaviest first; never empty.
  bool complete = true;       // False if a file could not be read, which has been said on stderr.
};

/// Loads files and folders. Throws Error if none of it can be read.
Loaded load_traces(const std::vector<std::string>& paths);

void sort_heaviest_first(std::vector<Trace>& traces);

}  // namespace opmem::cli
