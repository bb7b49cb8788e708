#include "cli/commands/follow.h"

#include <fmt/core.h>
#include <opmem/detail/follower.h>
#include <opmem/error.h>

#include <algorithm>
#include <map>
#include <set>
#include <thread>
#include <utility>

#include "cli/commands/follow_screen.h"
#include "cli/traces/follow_lock.h"
#include "strings/strings.h"

namespace opmem::cli {
namespace {

namespace fs = std::filesystem;

struct Followed {
  explicit Followed(const fs::path& path) : follower(path) {}

  detail::Follower follower;
  std::optional<Trace> trace;
  std::string error;
  fs::file_time_type
      written;  // At the last read. If it changes after the trace ended, the file was replaced.
};

// The traces beneath some paths, as they come and go.
class FollowedJob {
 public:
  explicit FollowedJob(const std::vector<std::string>& paths) : paths_(paths) {}

  // Returns whether anything has changed.
  bool update() {
    const Found found = find_traces(paths_);
    // Checked before reading the traces, so that they are complete if the run has ended.
    is_running_ = std::any_of(found.gap_files.begin(), found.gap_files.end(), is_locked);
    has_begun_ |= !found.files.empty() || !found.gap_files.empty();
    // `opmem run` deletes the traces of helper processes.
    const std::set<fs::path> files(found.files.begin(), found.files.end());
    bool changed = std::erase_if(files_, [&](auto& each) { return !files.contains(each.first); });
    for (const fs::path& path : files) changed |= update(path);
    return changed;
  }

  bool has_begun() const { return has_begun_; }
  bool is_running() const { return is_running_; }

  // Launchers and other helpers that hold nothing are left out.
  std::vector<Trace> traces() const {
    std::vector<Trace> traces;
    for (const auto& [path, file] : files_) {
      if (file.trace && file.trace->weight != 0) traces.push_back(*file.trace);
    }
    sort_heaviest_first(traces);
    return traces;
  }

  std::string errors() const {
    std::string text;
    for (const auto& [path, file] : files_) {
      if (!file.error.empty()) text += fmt::format("opmem: {}\n", file.error);
    }
    return text;
  }

  const detail::Follower& follower(const Trace& trace) const {
    return files_.at(trace.path).follower;
  }

  Trace final_trace(const fs::path& path) const {
    const auto file = files_.find(path);
    return file != files_.end() && file->second.trace ? *file->second.trace : load_trace(path);
  }

 private:
  bool update(const fs::path& path) {
    std::error_code ignored;
    const fs::file_time_type written = fs::last_write_time(path, ignored);
    if (const auto old = files_.find(path); old != files_.end()) {
      if (!old->second.follower.is_running() || !old->second.error.empty()) {
        if (old->second.written == written) return false;
        files_.erase(old);
      }
    }
    Followed& file = files_.try_emplace(path, path).first->second;
    file.written = written;
    try {
      const bool changed = file.follower.update();
      if (changed) file.trace = trace_of(path, *file.follower.report());
      is_running_ |= file.follower.is_running();
      if (!file.trace) files_.erase(path);  // It is empty so far.
      return changed;
    } catch (const Error& error) {
      file.trace.reset();
      if (fs::exists(path, ignored)) file.error = error.what();
      return true;
    }
  }

  const std::vector<std::string>& paths_;
  std::map<fs::path, Followed> files_;
  bool has_begun_ = false;
  bool is_running_ = false;
};

// A column for each of the largest running processes, in a stable order.
std::string live_side_by_side(const FollowedJob& job, std::vector<Trace> traces) {
  constexpr std::size_t kMaxColumns = 8;
  using report::Grid;
  std::erase_if(traces, [&](const Trace& each) { return !job.follower(each).is_running(); });
  const std::size_t others = traces.size() - std::min(traces.size(), kMaxColumns);
  traces.erase(traces.end() - static_cast<std::ptrdiff_t>(others), traces.end());
  if (traces.empty()) return "";
  const auto name = [](const Trace& trace) {
    return std::pair(trace.process.rank.value_or(-1), trace.process.pid);
  };
  std::sort(traces.begin(), traces.end(), [&](auto& a, auto& b) { return name(a) < name(b); });

  std::vector<Grid::Align> aligns(traces.size() + 1, Grid::Align::kRight);
  aligns[0] = Grid::Align::kLeft;
  Grid grid(aligns);
  const auto add = [&](const std::string& title, const auto& cell_of) {
    std::vector<std::string> cells = {title};
    for (const Trace& trace : traces) cells.push_back(cell_of(trace));
    grid.add(std::move(cells));
  };
  add("now", [&](const Trace& trace) {
    const auto [rank, pid] = name(trace);
    // A rank's DataLoader workers inherit its number.
    const bool is_only = std::count_if(traces.begin(), traces.end(), [&](const Trace& other) {
                           return other.process.rank == trace.process.rank;
                         }) == 1;
    return trace.process.rank && is_only ? fmt::format("rank {}", rank)
                                         : fmt::format("pid {}", pid);
  });
  add("steps done", [&](const Trace& each) { return std::to_string(job.follower(each).steps()); });
  std::set<c10_mem::Device> devices;
  for (const Trace& trace : traces) {
    for (const c10_mem::Device device : trace.report.devices()) devices.insert(device);
  }
  for (const c10_mem::Device device : devices) {
    add(device.str() + " live", [&](const Trace& trace) {
      const bool is_used = trace.report.totals(device).peak != 0;
      return is_used ? format_bytes(trace.report.live(device).bytes) : "-";
    });
  }
  return grid.str() + (others == 0 ? "" : fmt::format("and {} lighter processes\n", others)) + '\n';
}

}  // namespace

Loaded follow(const std::vector<std::string>& paths,
              const std::function<std::string(const std::vector<Trace>&)>& text_of) {
  using Clock = std::chrono::steady_clock;
  using std::chrono_literals::operator""ms;
  // The job may have only just been started. After this deadline, a missing path is an error.
  const Clock::time_point deadline = Clock::now() + 5000ms;
  const auto is_there = [](const std::string& path) {
    std::error_code ignored;
    return fs::exists(path, ignored);
  };
  FollowedJob job(paths);
  FollowScreen screen;
  for (bool is_stale = true, ran = false;;) {
    const Clock::time_point began = Clock::now();
    is_stale |= job.update();
    const bool waits =
        std::all_of(paths.begin(), paths.end(), is_there) ? !job.has_begun() : began < deadline;
    // Poll once more: a profile with a schedule continues in another file.
    if (!std::exchange(ran, job.is_running()) && !ran && !waits) break;
    if (is_stale && ran && screen.is_due()) {
      const std::vector<Trace> traces = job.traces();
      screen.show(job.errors() + (traces.empty()
                                      ? "The job runs, and has allocated nothing yet.\n"
                                      : live_side_by_side(job, traces) + text_of(traces)));
      is_stale = false;
    } else if (waits && !job.has_begun()) {
      screen.show(
          fmt::format("Waiting for a trace in {}\n", report::printable(report::join(paths, ", "))));
    }
    std::this_thread::sleep_for(std::max<Clock::duration>(began + 1000ms - Clock::now(), 250ms));
  }
  screen.clear();
  return load_traces(paths, [&](const fs::path& path) { return job.final_trace(path); });
}

}  // namespace opmem::cli
