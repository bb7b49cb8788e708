#include <c10_mem/detail/heap.h>
#include <opmem/profiler.h>

#include "profile/running.h"
#include "record/fan_out.h"

namespace opmem {
namespace {

Report inherited_report() {
  auto data = std::make_shared<detail::ReportData>();
  data->trace_warnings.push_back(
      {"forked", "this profile belongs to the parent process: start another in the child"});
  return Report(std::move(data));
}

}  // namespace

class Profiler::Impl {
 public:
  explicit Impl(const ProfilerOptions& options)
      : session_(std::make_unique<profile::Session>(profile::checked(options))) {
    profile::register_session(*session_);
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    try {
      stop();
    } catch (const std::exception&) {
      // Nobody asked for the results, and the session stops recording as it is destroyed.
    }
  }

  Report report() {
    if (is_inherited()) return results_.value_or(inherited_report());
    const std::lock_guard lock(mutex_);
    return results_ ? *results_ : session_->report();
  }

  void step() {
    if (is_inherited()) return;
    const std::lock_guard lock(mutex_);
    if (session_) session_->step();
  }

  Report stop() {
    if (is_inherited()) {
      if (session_) profile::unregister_session(*session_.release());
      return report();
    }
    const std::lock_guard lock(mutex_);
    if (!results_) {
      profile::unregister_session(*session_);
      results_ = session_->stop();
      session_.reset();
    }
    return *results_;
  }

 private:
  // In a forked child, mutexes may be held by threads that are gone and the chunks are unmapped, so
  // the session is neither used nor destroyed.
  bool is_inherited() const { return fork_count_ != record::fork_count(); }

  const std::uint64_t fork_count_ = record::fork_count();
  std::mutex mutex_;
  std::unique_ptr<profile::Session> session_;
  std::optional<Report> results_;
};

// HeapPause keeps this profile's own memory out of the profile of `opmem run --heap`.
Profiler::Profiler(const ProfilerOptions& options) {
  const c10_mem::detail::HeapPause pause(c10_mem::detail::Unreported::kAllocations);
  impl_ = std::make_unique<Impl>(options);
}

Profiler::Profiler(Profiler&& other) noexcept = default;
Profiler& Profiler::operator=(Profiler&& other) noexcept = default;
Profiler::~Profiler() = default;

Profiler::Impl& Profiler::impl() const {
  if (!impl_) throw std::logic_error("this Profiler has been moved from");
  return *impl_;
}

Report Profiler::report() const {
  const c10_mem::detail::HeapPause pause(c10_mem::detail::Unreported::kAllocations);
  return impl().report();
}

void Profiler::step() { impl().step(); }

Report Profiler::stop() {
  const c10_mem::detail::HeapPause pause(c10_mem::detail::Unreported::kAllocations);
  return impl().stop();
}

}  // namespace opmem
