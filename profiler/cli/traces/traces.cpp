#include "cli/traces/traces.h"

#include <fmt/core.h>
#include <opmem/detail/secrets.h>
#include <opmem/error.h>
#include <opmem/profiler.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <regex>
#include <set>

#include "cli/process/system.h"
#include "profile/run_settings.h"
#include "strings/strings.h"

namespace opmem::cli {
namespace {

namespace fs = std::filesystem;
using report::printable;

class ProgressLine {
 public:
  explicit ProgressLine(const fs::path& path) : name_(report::clip(path.filename().native(), 50)) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (shown_) std::fputs("\r\033[K", stderr);
  }

  void update(double share) {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_) return;
    next_ = now + std::chrono::milliseconds(100);
    shown_ = true;
    fmt::print(stderr, "\rreading {}: {:3.0f}%", name_, share * 100);
  }

 private:
  std::string name_;
  // Shared by all files, so that loading many small ones also shows progress.
  static inline std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  bool shown_ = false;
};

// Follows links, and takes each file and folder once, however it is reached.
class Search {
 public:
  explicit Search(Omissions& omissions) : omissions_(omissions) {}

  void add(const fs::path& path) {
    std::error_code error;
    if (!fs::is_directory(path, error)) return add_file(path);
    const std::size_t before = matches_;
    entered_.clear();
    dumps_.clear();
    add_folder(path);
    // Beside traces of our own, such a file is most likely an export of one.
    if (matches_ == before) {
      for (const fs::path& dump : dumps_) add_file(dump);
    }
    if (matches_ != before) return;
    throw Error(fmt::format("there is no *.opmem file in {}{}", printable(path.native()),
                            omissions_.gaps.empty() ? "" : ": " + omissions_.gaps.back()));
  }

  const std::vector<fs::path>& files() const { return files_; }
  const std::vector<fs::path>& gap_files() const { return gap_files_; }

 private:
  static bool is_new(const fs::path& path, std::set<fs::path>& seen) {
    std::error_code error;
    const fs::path real = fs::weakly_canonical(path, error);
    return seen.insert(error ? path : real).second;
  }

  void add_file(const fs::path& path) {
    ++matches_;
    if (is_new(path, taken_)) files_.push_back(path);
  }

  void add_folder(const fs::path& folder) {
    if (!is_new(folder, entered_)) return;
    std::error_code error;
    const std::set<fs::path> entries(fs::directory_iterator(folder, error), {});
    if (error && folder.filename() != "lost+found") {
      omissions_.gaps.push_back(printable(folder.native()) + " cannot be read: " + error.message());
    }
    for (const fs::path& path : entries) {
      const std::string name = path.filename();
      if (name.starts_with("._")) continue;  // macOS leaves one beside each file that it copies.
      if (fs::is_directory(path, error)) {
        add_folder(path);
      } else if (name.ends_with(".opmem") || name.ends_with(".opmem.gz")) {
        add_file(path);
      } else if (std::regex_search(name, dump_name_)) {
        dumps_.push_back(path);
      } else if (std::regex_search(name, gap_name_) && is_new(path, taken_)) {
        add_gap(path);
      }
    }
  }

  void add_gap(const fs::path& path) {
    gap_files_.push_back(path);
    std::array<char, 1024> cause{};
    if (fs::is_regular_file(path) && path.extension() != ".gz") {
      std::ifstream(path).get(cause.data(), cause.size());
    }
    omissions_.gaps.push_back(printable(
        path.native() + ": " +
        (cause[0] != 0 ? detail::redacted_line(cause.data()) : "a part of the run has no trace")));
  }

  // Other tools' downloads have this ending too, but no pid before it.
  const std::regex gap_name_{fmt::format(R"(-\d+\{}(\.gz)?$)", profile::run_settings::kIncomplete)};
  const std::regex dump_name_{R"(\.(pickle|pt\.trace\.json)(\.gz|\.zst)?$)"};
  Omissions& omissions_;
  std::vector<fs::path> dumps_;  // Other tools' files in the latest folder.
  std::vector<fs::path> files_;
  std::vector<fs::path> gap_files_;
  std::set<fs::path> taken_;
  std::set<fs::path> entered_;
  std::size_t matches_ = 0;
};

// As `gzip --keep` leaves them.
bool is_compressed_copy(const Trace& trace, const std::set<fs::path>& earlier) {
  const fs::path plain = fs::path(trace.path).replace_extension();
  return trace.path.extension() == ".gz" && earlier.contains(plain) &&
         load_trace(plain).report.json() == trace.report.json();
}

void for_each_trace(const std::vector<std::string>& paths,
                    const std::function<Trace(const fs::path&)>& load, Omissions& omissions,
                    const std::function<void(Trace)>& visit) {
  Search search(omissions);
  for (const std::string& path : paths) search.add(path);
  const std::vector<fs::path>& files = search.files();
  std::set<fs::path> read;
  for (const fs::path& file : files) {
    try {
      Trace trace = load(file);
      if (!is_compressed_copy(trace, read)) visit(std::move(trace));
      read.insert(file);
    } catch (const Error& error) {
      if (read.empty() && &file == &files.back()) throw;
      fmt::print(stderr, "opmem: {}\n", error.what());
      omissions.complete = false;
    }
  }
}

}  // namespace

Trace load_trace(const fs::path& path) {
  ProgressLine progress(path);
  LoadOptions options;
  if (stderr_is_terminal()) options.on_progress = [&](double share) { progress.update(share); };
  return trace_of(path, load(path, options));
}

Trace trace_of(const fs::path& path, const Report& report) { return {{path, report}, report}; }

Found find_traces(const std::vector<std::string>& paths) {
  Omissions unused;
  Search search(unused);
  for (const std::string& path : paths) {
    try {
      if (fs::exists(path)) search.add(path);
    } catch (const std::runtime_error&) {
      // The folder has no trace yet, or it changed under the search.
    }
  }
  return {search.files(), search.gap_files()};
}

Loaded load_traces(const std::vector<std::string>& paths,
                   const std::function<Trace(const fs::path&)>& load) {
  Loaded loaded;
  for_each_trace(paths, load, loaded,
                 [&](Trace trace) { loaded.traces.push_back(std::move(trace)); });
  sort_heaviest_first(loaded.traces);
  return loaded;
}

Outlines load_outlines(const std::string& path, const std::optional<detail::Claim>& claim) {
  Outlines loaded;
  for_each_trace({path}, load_trace, loaded, [&](const Trace& trace) {
    Outline& outline = loaded.traces.emplace_back(static_cast<const Outline&>(trace));
    if (claim) outline.doubts = detail::doubts(trace.report, *claim);
  });
  sort_heaviest_first(loaded.traces);
  return loaded;
}

void print_warnings(const Outlines& loaded) {
  for (const Outline& trace : loaded.traces) {
    for (const Warning& warning : trace.warnings) {
      const auto is_same = [&](const detail::Doubt& doubt) {
        return doubt.warning.kind == warning.kind;
      };
      if (std::any_of(trace.doubts.begin(), trace.doubts.end(), is_same)) continue;
      fmt::print(stderr, "Warning: {}: {}\n", printable(trace.path.native()),
                 printable(warning.message));
    }
  }
}

void print_gaps(const Omissions& omissions) {
  for (const std::string& gap : omissions.gaps) fmt::print(stderr, "Warning: {}\n", gap);
}

}  // namespace opmem::cli
