// Finds and loads the traces that a command is given.
#pragma once

#include <opmem/detail/doubts.h>
#include <opmem/report.h>

#include <algorithm>
#include <functional>

#include "cli/traces/outline.h"

namespace opmem::cli {

struct Trace : Outline {
  Report report;
};

Trace trace_of(const std::filesystem::path& path, const Report& report);

/// Shows progress on a terminal if it takes long. Throws Error.
Trace load_trace(const std::filesystem::path& path);

/// Why some of the given paths could not be read.
struct Omissions {
  bool complete = true;  // False if a file could not be read, which has been said on stderr.
  std::vector<std::string> gaps;  // What the folders' *.incomplete files say, ready to print.
};

struct Loaded : Omissions {
  std::vector<Trace> traces;  // Heaviest first; never empty.
};

struct Outlines : Omissions {
  std::vector<Outline> traces;  // Likewise.
};

/// Loads files and folders. Throws Error if none of it can be read.
Loaded load_traces(const std::vector<std::string>& paths,
                   const std::function<Trace(const std::filesystem::path&)>& load = load_trace);

/// The same, with only one report in memory at a time. load_trace gives a report again.
Outlines load_outlines(const std::string& path, const std::optional<detail::Claim>& claim = {});

struct Found {
  std::vector<std::filesystem::path> files;
  std::vector<std::filesystem::path> gap_files;  // *.incomplete
};

/// What `load_traces` would read of the paths that exist.
Found find_traces(const std::vector<std::string>& paths);

template <class Each>
void sort_heaviest_first(std::vector<Each>& traces) {
  std::stable_sort(traces.begin(), traces.end(),
                   [](const Outline& a, const Outline& b) { return a.weight > b.weight; });
}

/// To stderr. It leaves out the warnings that are among a trace's doubts.
void print_warnings(const Outlines& loaded);
void print_gaps(const Omissions& omissions);

}  // namespace opmem::cli
