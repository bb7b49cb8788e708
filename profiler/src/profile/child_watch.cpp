#include <c10_mem/detail/heap.h>
#include <opmem/detail/child_watch.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "os/descendants.h"
#include "os/process.h"
#include "os/threads.h"

namespace opmem::detail {

class ChildWatch::Impl {
 public:
  Impl() {
    look(true);
    const os::SignalsBlocked blocked;  // The program's signals are for its own threads.
    thread_ = std::thread([this] { watch(); });
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  /// In a forked child, the thread is gone and may have held the mutex.
  bool is_inherited() const { return owner_ != os::process_id(); }

  std::vector<WatchedChild> children() {
    const std::lock_guard lock(mutex_);
    look(false);
    std::vector<WatchedChild> all;
    all.reserve(found_.size());
    for (const auto& [pid, child] : found_) all.push_back(child);
    return all;
  }

 private:
  struct Program {
    os::ProcessStatus first;
    bool is_older = false;  // It started before the watch, or is a fork of a process that did.
    std::uint64_t first_bytes_read = 0;
    bool has_framework = false;
    std::uint64_t inspected_bytes = 0;  // What it had mapped when its libraries were last read.
  };

  // A short task that maps no new memory shows only in the bytes that the worker read from its
  // pipe.
  static bool has_worked(std::int64_t pid, const Program& program, const os::ProcessStatus& now) {
    const os::ProcessStatus& before = program.first;
    // A worker that waits still wakes now and then, which may be counted as one tick.
    constexpr std::uint64_t kIdleTicks = 1;
    constexpr std::uint64_t kIdleFaults = 16;
    return now.cpu_ticks > before.cpu_ticks + kIdleTicks ||
           now.page_faults > before.page_faults + kIdleFaults ||
           now.mapped_bytes > before.mapped_bytes ||
           os::bytes_read_by(pid) > program.first_bytes_read;
  }

  void watch() {
    using std::chrono::nanoseconds;
    constexpr nanoseconds kShortestPause = std::chrono::milliseconds(10);
    constexpr int kShare = 50;  // Pause for 50 times a scan's cost, if possible.
    const c10_mem::detail::HeapPause pause;
    std::unique_lock lock(mutex_);
    for (nanoseconds wait = kShortestPause;
         !wake_.wait_for(lock, wait, [&] { return is_stopping_; });) {
      const std::int64_t start = os::thread_cpu_ns();
      try {
        look(false);
      } catch (const std::exception&) {
        // Out of memory, or /proc changed during the scan. The next scan tries again.
      }
      wait = std::clamp(nanoseconds((os::thread_cpu_ns() - start) * kShare), kShortestPause,
                        4 * kShortestPause);
    }
  }

  void look(bool is_first) {
    std::map<std::int64_t, Program> living;
    for (const std::int64_t pid : descendants_.list()) {
      const std::optional<os::ProcessStatus> now = os::status_of(pid);
      if (!now || now->mapped_bytes == 0) continue;
      const auto known = programs_.find(pid);
      const auto parent = programs_.find(now->parent);
      Program program{
          *now, is_first || (now->is_fork && parent != programs_.end() && parent->second.is_older)};
      if (known != programs_.end() && known->second.first.stack_start == now->stack_start &&
          known->second.first.is_fork == now->is_fork) {
        program = known->second;
      } else if (program.is_older) {
        program.first_bytes_read = os::bytes_read_by(pid);
      }
      if (program.is_older || !now->is_fork) inspect(pid, *now, program);
      living[pid] = program;
    }
    programs_ = std::move(living);
  }

  void inspect(std::int64_t pid, const os::ProcessStatus& now, Program& program) {
    if (!program.has_framework && program.inspected_bytes != now.mapped_bytes) {
      program.inspected_bytes = now.mapped_bytes;
      const std::string mappings = os::mappings_of(pid);
      const auto has = [&](const char* file) { return mappings.find(file) != std::string::npos; };
      const bool has_numpy = has("/_multiarray_umath.");
      program.has_framework = has_numpy || has("/libc10.so");
      if (program.has_framework) {
        // Python loads opmem before NumPy. A C++ program may be halfway through its libraries.
        found_[pid] = {pid, os::command_line_of(pid), !program.is_older,
                       found_[pid].lacks_profiler || (has_numpy && !has("/libopmem_profiler."))};
      }
    }
    if (program.has_framework && !found_[pid].has_worked)
      found_[pid].has_worked = has_worked(pid, program, now);
  }

  const std::int64_t owner_ = os::process_id();
  std::mutex mutex_;  // Guards all below.
  std::condition_variable wake_;
  bool is_stopping_ = false;
  os::Descendants descendants_;
  std::map<std::int64_t, Program> programs_;
  std::map<std::int64_t, WatchedChild> found_;
  std::thread thread_;
};

ChildWatch::ChildWatch() {
  const c10_mem::detail::HeapPause pause(c10_mem::detail::Unreported::kAllocations);
  impl_ = std::make_unique<Impl>();
}

ChildWatch::~ChildWatch() {
  if (impl_->is_inherited()) std::ignore = impl_.release();
}

std::vector<WatchedChild> ChildWatch::children() const {
  const c10_mem::detail::HeapPause pause(c10_mem::detail::Unreported::kAllocations);
  return impl_->is_inherited() ? std::vector<WatchedChild>() : impl_->children();
}

}  // namespace opmem::detail
