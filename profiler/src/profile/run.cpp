// Under `opmem run`, profiles each process that loads this library, from then until it exits.
#include "profile/run.h"

#include <c10_mem/detail/heap.h>
#include <fmt/core.h>
#include <opmem/detail/adapter.h>
#include <opmem/detail/doubts.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/run.h>
#include <opmem/detail/sandbox_messages.h>
#include <opmem/detail/secrets.h>
#include <opmem/detail/switches.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "os/process.h"
#include "os/termination.h"
#include "os/threads.h"
#include "profile/run_settings.h"
#include "profile/running.h"
#include "record/fan_out.h"
#include "record/samples/sampling.h"

namespace opmem {
namespace {

namespace settings = profile::run_settings;
using profile::write_to_run;

// Never destroyed, and its adapters never stopped: at exit, a framework's own statics may be gone.
constinit std::atomic<profile::Session*> running_session{nullptr};
constinit bool is_the_command = false;  // Set before the session is.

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

// So that `opmem check` does not take the other traces for the whole run.
void mark_incomplete(const std::filesystem::path& folder, const char* cause) {
  if (folder.empty()) return;
  const std::string name = fmt::format("{}-{}", os::host_name(), os::process_id());
  const std::filesystem::path file = folder / (name + settings::kIncomplete);
  detail::sandbox_messages::keep(file.native());
  std::ofstream(file, std::ios::app)
      << detail::redacted_command(os::command_words()) << " is not profiled: " << cause << '\n';
}

template <class Action>
void or_tell_user(Action action) noexcept {
  const c10_mem::detail::HeapPause pause;
  const os::SyscallGuard guard;
  try {
    action();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "opmem: this process is not profiled: %s\n", error.what());
    try {
      mark_incomplete(setting(settings::kFolder), error.what());
    } catch (const std::exception&) {
      // The message on stderr is all that we can give.
    }
  }
}

// A signal handler may have interrupted us, or malloc, with a lock held.
bool is_interrupting() noexcept {
  return record::is_writing() || c10_mem::detail::unreported == c10_mem::detail::Unreported::kAll;
}

void write_run_notes(record::Log& log) {
  log.note(settings::kRunNote, setting(settings::kRun));
  log.note(settings::kCommandNote, setting(settings::kCommand));
  log.note(settings::kLocalRanksNote, setting("LOCAL_WORLD_SIZE"));
  if (profile::is_trial()) log.note(detail::kTrialNote, "1");
}

void start(ProfilerOptions options, std::optional<std::size_t> heap_threshold,
           const std::filesystem::path& folder) {
  options.trace = unused_path(folder);
  if (heap_threshold) adapter::heap_threshold = *heap_threshold;
  auto session =
      std::make_unique<profile::Session>(profile::checked(std::move(options)), heap_threshold);
  session->takes_cuda_calls = true;
  session->allow_handover();
  profile::register_session(*session);
  is_the_command = setting(settings::kRun).ends_with(fmt::format("-{}", os::parent_process_id()));
  running_session = session.release();
  write_to_run(write_run_notes);
  std::error_code ignored;
  if (!std::filesystem::exists(running_session.load()->options().trace, ignored)) {
    mark_incomplete(folder, "its trace could not be written");
  }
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
    ProfilerOptions options = detail::parse_switches(setting(settings::kSwitches));
    // Only the defaults have retainers.
    if (options.with_retainers && !os::has_python()) options.with_native_stacks = true;
    options.max_trace_bytes = std::strtoull(setting(settings::kMaxTraceBytes).c_str(), nullptr, 10);
    const std::string heap = setting(settings::kHeapThreshold);
    start(options,
          heap.empty() ? std::nullopt
                       : std::optional<std::size_t>(std::strtoull(heap.c_str(), nullptr, 10)),
          folder);
    os::on_fork(nullptr, nullptr, restart_in_child);
    std::atexit(adapter::stop_run);
  });
}

}  // namespace

const profile::Session* profile::run_session() noexcept { return running_session; }

bool profile::is_trial() noexcept { return std::getenv(settings::kTrial) != nullptr; }

// The virtual GPU finds this by name, to end a program that would never end.
extern "C" OPMEM_API void opmem_stop_run() noexcept { adapter::stop_run(); }

constinit std::atomic<std::size_t> adapter::heap_threshold{std::numeric_limits<std::size_t>::max()};

std::optional<ProfilerOptions> adapter::run_options() {
  const profile::Session* const session = running_session;
  return session != nullptr ? std::optional(session->options()) : std::nullopt;
}

void adapter::stop_run() noexcept {
  if (is_interrupting()) return;
  if (profile::Session* session = running_session.exchange(nullptr)) {
    or_tell_user([&] { session->stop_unreported(); });
  }
}

void detail::note_failure(std::string_view how) noexcept {
  write_to_run([&](record::Log& log) { log.note(kFailureNote, how); });
}

void detail::note_exit(int status) noexcept {
  if ((status & 0xff) == 0 || !is_the_command || is_interrupting()) return;
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "exited with status %d", status & 0xff);
  write_to_run([&](record::Log& log) {
    // A child of vfork() shares our memory, but its end is not ours.
    if (os::process_id() == log.recording().process) log.note(kFailureNote, text.data());
  });
}

void detail::set_exiting(bool leaving) noexcept {
  write_to_run([&](record::Log& log) {
    if (!leaving) return log.write<trace::Kind::kGoOn>();
    record::sample_cpu(log);
    record::sample_private_memory(log, true);
    log.write<trace::Kind::kStop>();
  });
}

void detail::expect_termination(std::int64_t owner) noexcept {
  os::before_termination(owner, []() noexcept {
    if (is_interrupting()) return false;
    set_exiting(true);
    return true;
  });
}

}  // namespace opmem
