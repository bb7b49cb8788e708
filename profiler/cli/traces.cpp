#include "traces.h"

#include <fmt/core.h>
#include <opmem/error.h>
#include <opmem/profiler.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "report/text.h"
#include "system.h"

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
  // Shared by all files: many short reads make a long one too.
  static inline std::chrono::steady_clock::time_point next_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  bool shown_ = false;
};

std::vector<fs::path> expand(const std::vector<std::string>& paths) {
  std::vector<fs::path> files;
  std::set<fs::path> seen;
  for (const std::string& path : paths) {
    std::error_code error;
    const bool is_folder = fs::is_directory(path, error);
    const std::vector<fs::path> found = is_folder ? traces_in(path) : std::vector<fs::path>{path};
    if (found.empty()) throw Error(fmt::format("there is no *.opmem file in {}", printable(path)));
    for (const fs::path& file : found) {
      if (seen.insert(fs::weakly_canonical(file, error)).second || error) files.push_back(file);
    }
  }
  return files;
}

}  // namespace

std::string Trace::label() const {
  const std::string where = fmt::format("pid {} on {}", process.pid, printable(process.host));
  return process.rank ? fmt::format("rank {} ({})", *process.rank, where) : where;
}

bool Trace::has_warning(std::string_view kind) const {
  const std::vector<Warning> warnings = report.warnings();
  return std::any_of(warnings.begin(), warnings.end(),
                     [&](const Warning& w) { return w.kind == kind; });
}

std::vector<fs::path> traces_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    // macOS leaves "._name" beside each file that it copies.
    const bool hidden = entry.path().filename().native().starts_with("._");
    if (entry.path().extension() == ".opmem" && !hidden && !entry.is_directory()) {
      files.push_back(entry.path());
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

Trace load_trace(const fs::path& path) {
  ProgressLine progress(path);
  LoadOptions options;
  if (stderr_is_terminal()) options.on_progress = [&](double share) { progress.update(share); };
  const Report report = load(path, options);
  Trace trace{path, report, report.process()};
  for (const c10_mem::Device device : report.devices()) trace.weight += report.totals(device).peak;
  return trace;
}

void sort_heaviest_first(std::vector<Trace>& traces) {
  std::stable_sort(traces.begin(), traces.end(),
                   [](const Trace& a, const Trace& b) { return a.weight > b.weight; });
}

Loaded load_traces(const std::vector<std::string>& paths) {
  const std::vector<fs::path> files = expand(paths);
  Loaded loaded;
  for (const fs::path& file : files) {
    try {
      loaded.traces.push_back(load_trace(file));
    } catch (const Error& error) {
      if (loaded.traces.empty() && &file == &files.back()) throw;
      fmt::print(stderr, "opmem: {}\n", error.what());
      loaded.complete = false;
    }
  }
  sort_heaviest_first(loaded.traces);
  return loaded;
}

}  // namespace opmem::cli
