// Under `opmem run`, profiles each process that loads this library, from then until it exits.
#include <c10_mem/heap.h>
#include <fmt/core.h>
#include <opmem/adapter.h>

#include <cstdlib>

#include "os/process.h"
#include "os/threads.h"
#include "profile/run_settings.h"
#include "profile/running.h"
#include "record/fan_out.h"

namespace opmem {
namespace {

namespace settings = profile::run_settings;

// Never destroyed, and its adapters never stopped: at exit, a framework's own statics may be gone.
constinit std::atomic<profile::Session*> running_session{nullptr};

std::string setting(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

// A process that calls exec keeps its pid, and pids are reused.
std::filesystem::path unused_path(const std::filesystem::path& folder) {
  const std::string stem = fmt::format("{}-{}", os::host_name(), os::process_id());
  std::filesystem::path path = folder / (stem + ".opmem");
  std::error_code ignored;
  for (int number = 2; std::filesystem::exists(path, ignored); ++number) {
    path = folder / fmt::format("{}-{}.opmem", stem, number);
  }
  return path;
}

template <class Action>
void or_tell_user(Action action) noexcept {
  const c10_mem::detail::HeapPause pause;
  const os::Unnoticed unnoticed;
  try {
    action();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opmem: this process is not profiled: %s\n", error.what());
  }
}

void start(ProfilerOptions options, std::optional<std::size_t> heap_threshold,
           const std::filesystem::path& folder) {
  options.trace = unused_path(folder);
  if (heap_threshold) adapter::heap_threshold = *heap_threshold;
  auto session =
      std::make_unique<profile::Session>(profile::checked(std::move(options)), heap_threshold);
  profile::enlist(*session);
  running_session = session.release();
}

void restart_in_child() {
  if (const profile::Session* parent = running_session.exchange(nullptr)) {
    or_tell_user([&] {
      start(parent->options(), parent->heap_threshold(), parent->options().trace.parent_path());
    });
  }
}

__attribute__((constructor)) void start_if_asked() {
  or_tell_user([] {
    const std::string folder = setting(settings::kFolder);
    if (folder.empty()) return;
    const auto has = [flags = setting(settings::kFlags)](const char* flag) {
      return flags.find(flag) != std::string::npos;
    };
    const std::string heap = setting(settings::kHeapThreshold);
    start(
        {.record_shapes = has("--shapes"),
         .with_stack = has("--stack"),
         .with_modules = has("--modules"),
         .ops = !has("--no-ops"),
         .with_tensors = has("--tensors"),
         .max_trace_bytes = std::strtoull(setting(settings::kMaxTraceBytes).c_str(), nullptr, 10)},
        heap.empty() ? std::nullopt
                     : std::optional<std::size_t>(std::strtoull(heap.c_str(), nullptr, 10)),
        folder);
    os::on_fork(nullptr, nullptr, restart_in_child);
    std::atexit(adapter::stop_run);
  });
}

}  // namespace

constinit std::atomic<std::size_t> adapter::heap_threshold{std::numeric_limits<std::size_t>::max()};

std::optional<ProfilerOptions> adapter::run_options() {
  const profile::Session* const session = running_session;
  return session != nullptr ? std::optional(session->options()) : std::nullopt;
}

void adapter::stop_run() noexcept {
  // A signal handler that calls exit() may have interrupted us, or malloc, with a lock held.
  if (record::is_writing() || c10_mem::detail::unreported == c10_mem::detail::Unreported::kAll)
    return;
  if (profile::Session* session = running_session.exchange(nullptr)) {
    or_tell_user([&] { session->stop(); });
  }
}

}  // namespace opmem
