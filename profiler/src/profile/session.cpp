#include "profile/session.h"

#include <fmt/core.h>
#include <opmem/detail/adapter.h>
#include <opmem/detail/evidence_notes.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/secrets.h>
#include <opmem/detail/switches.h>
#include <opmem/error.h>

#include <cstdio>
#include <cstdlib>

#include "os/process.h"
#include "profile/native_names.h"
#include "profile/run.h"
#include "profile/run_settings.h"
#include "record/fan_out.h"
#include "record/samples/sampling.h"
#include "render/text/failure_text.h"
#include "replay/replay.h"
#include "strings/strings.h"

namespace opmem::profile {
namespace {

using record::Log;

void write_notes(Log& log) {
  namespace notes = replay::notes;
  log.note(notes::kOptions, detail::switch_names(log.recording().options));
  if (const auto threshold = log.recording().heap_threshold) {
    log.note(notes::kHeapThreshold, std::to_string(*threshold));
  }
  if (const char* threshold = std::getenv("MALLOC_MMAP_THRESHOLD_"))
    log.note(notes::kMmapThreshold, threshold);
  if (const char* machine = std::getenv("OPMEM_VIRTUAL_GPU"))
    log.note(detail::kVirtualGpuNote, machine);
  if (!os::has_python()) log.note(detail::kNoPythonNote, "1");
  log.note(notes::kProcess, std::to_string(os::process_id()));
  log.note(notes::kHost, os::host_name());
  log.note(notes::kCommand, detail::redacted_command(os::command_words()));
  log.note(notes::kStarted, std::to_string(os::wall_ns()));
  log.note(adapter::kHostMemoryNote, std::to_string(os::physical_bytes()));
  if (const char* ranks = std::getenv("LOCAL_WORLD_SIZE"))
    log.note(adapter::kLocalRanksNote, ranks);
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (const char* rank = std::getenv(variable)) return log.note(notes::kRank, rank);
  }
}

void tell_user(const std::string& message) { std::fputs(("opmem: " + message).c_str(), stderr); }

void tell_of_failure(const std::string& message) {
  if (!is_trial() && std::getenv(run_settings::kQuiet) == nullptr) tell_user(message);
}

}  // namespace

ProfilerOptions checked(ProfilerOptions options) {
  constexpr std::uint64_t kLeast = std::uint64_t{8} << 20;
  constexpr std::uint64_t kFileDefault = std::uint64_t{1} << 30;
  constexpr std::uint64_t kMost = std::uint64_t{32} << 30;  // Records hold half of a ticket.
  if (options.max_trace_bytes == 0) {
    options.max_trace_bytes = options.trace.empty() ? trace::ChunkStore::kRingBytes : kFileDefault;
  }
  if (options.max_trace_bytes < kLeast || options.max_trace_bytes > kMost) {
    throw std::invalid_argument(fmt::format(
        "max_trace_bytes is {}, and must be between 8 MiB and 32 GiB", options.max_trace_bytes));
  }
  std::error_code ignored;
  if (std::filesystem::exists(options.trace, ignored)) {
    throw Error(fmt::format(
        "{} exists, and a trace never replaces a file: remove it or choose another path",
        report::printable(options.trace.native())));
  }
  return options;
}

Session::Session(const ProfilerOptions& options, std::optional<std::size_t> heap_threshold)
    : store_(options.trace, options.max_trace_bytes), recording_(options, *this) {
  recording_.heap_threshold = heap_threshold;
  announce_file_failure();
  os::listen_to_virtual_card(
      [](const char* what) { adapter::warn("not_modelled", std::string("the program ") + what); });
  recording_.step_samples.is_forked = record::fork_count() > 0;
  Log& log = first_log();
  record::sample_cpu(log);
  record::sample_private_memory(log, true);
  record::attach(recording_);
  attached_ = true;
}

Session::Session(const std::function<void(Log&)>& write)
    : store_({}, trace::ChunkStore::kRingBytes), recording_({}, *this) {
  const record::Labels none;
  Log& log = first_log();
  log.adopt(0, none);
  write(log);
}

// Before any other thread can write, so that the replay knows the options from its first event.
Log& Session::first_log() {
  const record::Thread* const thread = record::this_thread();
  if (thread == nullptr) throw std::bad_alloc();
  Log& log = recording_.log(thread->stream);
  write_notes(log);
  return log;
}

Session::~Session() {
  if (attached_) record::detach(recording_);
}

trace::ChunkSupply::Fresh Session::next_chunk(std::uint32_t stream) {
  if (const std::unique_lock lock(replay_mutex_, std::try_to_lock); lock) {
    try {
      replayer_.work_briefly(false);
    } catch (const std::bad_alloc&) {
      // The chunks are still there for the next try.
    }
  }
  while (true) {
    const std::optional<Fresh> fresh = store_.try_next_chunk(stream);
    if (fresh) {
      announce_file_failure();
      return *fresh;
    }
    const std::lock_guard lock(replay_mutex_);
    if (store_.needs_checkpoint()) replayer_.make_room();
  }
}

void Session::allow_handover() {
  const std::lock_guard lock(replay_mutex_);
  replayer_.allow_handover();
}

void Session::announce_file_failure() {
  try {
    const std::optional<std::string> cause = store_.take_failure();
    if (!cause) return;
    const std::string message =
        fmt::format("cannot write the trace {}: {}. The profile goes on in memory",
                    report::printable(options().trace.native()), *cause);
    tell_user(message + ".\n");
    const std::lock_guard lock(warnings_mutex_);
    trace_warnings_.push_back({"trace_not_written", message});
  } catch (const std::bad_alloc&) {
    // The caller has a new chunk to return.
  }
}

bool Session::explain_out_of_memory(bool was_told) {
  const std::lock_guard lock(replay_mutex_);
  replay::State& state = replayer_.catch_up();
  // Print only once for a loop that retries, or that searches for a batch size.
  const replay::Id origin = state.analyses.failures.kept.back().moment.origin;
  if (explained_failures_.size() >= replay::analyses::Failures::kMost ||
      !explained_failures_.emplace(origin, os::thread_id()).second) {
    return false;
  }
  name_native_frames(state.decoder.dictionary);
  if (!was_told)
    tell_of_failure(report::failure_text(state, report::failed_allocations(state).back()));
  return true;
}

bool Session::explain_walk(bool was_told) {
  const std::lock_guard lock(replay_mutex_);
  if (explained_failures_.empty()) return false;
  const replay::State& state = replayer_.catch_up();
  const auto failure = report::failure_explained_by_scan(state);
  if (!failure) return false;
  const replay::Id origin = state.analyses.failures.kept.back().moment.origin;
  if (!failures_with_holders_.insert(origin).second) return false;
  if (!was_told) tell_of_failure(report::failure_scan_text(*failure));
  return true;
}

std::int64_t Session::live_bytes(bool may_lag) {
  const std::lock_guard lock(replay_mutex_);
  return replayer_.live_bytes(may_lag);
}

std::int64_t Session::own_bytes() const {
  return store_.bytes_in_memory() + replayer_.state_bytes();
}

void Session::step() const noexcept { record::mark_step(1U << recording_.bit); }

void Session::write_status(Log& log, const std::vector<c10_mem::Device>& devices) {
  if (const std::uint64_t lost = recording_.lost_events.exchange(0)) {
    log.warn("lost_events", fmt::format("{} events were lost: there was no memory to record them, "
                                        "or they came from a signal handler",
                                        lost));
  }
  if (const auto bytes = static_cast<std::int64_t>(unreported_.bytes(takes_cuda_calls));
      bytes != 0 && !std::exchange(has_warned_of_unreported_, true)) {
    log.warn("cuda_allocator_unseen",
             fmt::format("at least {} was taken from the card directly, as by cudaMalloc, and no "
                         "allocator reported it: it is left out",
                         format_bytes(bytes)));
  }
  for (const c10_mem::Device device : devices) {
    if (device.is_cpu()) record::sample_cpu(log);
    if (device.is_cuda()) record::sample_cuda(log, device);
  }
  record::sample_private_memory(log, true);
}

Report Session::make_report(replay::State state) {
  auto data = std::make_shared<detail::ReportData>();
  data->trace = store_.retained();
  data->trace.ticket_limit = state.position.ticket;
  data->state = std::move(state);
  replay::finish(data->state);
  name_native_frames(data->state.decoder.dictionary);
  const std::lock_guard lock(warnings_mutex_);
  data->trace_warnings = trace_warnings_;
  return Report(std::move(data));
}

Report Session::report() {
  std::unique_lock lock(replay_mutex_);
  const std::vector<c10_mem::Device> devices = replayer_.devices();
  lock.unlock();  // Writing replays too.
  record::for_each_log([&](Log& log) { write_status(log, devices); }, 1U << recording_.bit);
  lock.lock();
  return make_report(replayer_.catch_up());
}

void Session::end_recording(bool will_report) {
  if (attached_) {
    record::detach(recording_);
    attached_ = false;
    Log& log = recording_.any_log();
    std::unique_lock lock(replay_mutex_);
    const auto devices = will_report ? replayer_.devices() : replayer_.last_devices();
    lock.unlock();
    write_status(log, devices);
    record::walk_if_no_interpreter(log);
    if (!options().trace.empty()) write_native_names(log);
  }
  recording_.any_log().write<trace::Kind::kStop>();
}

Report Session::stop() {
  end_recording(true);
  const std::lock_guard lock(replay_mutex_);
  replay::State& state = replayer_.catch_up();
  store_.finish();
  return make_report(std::move(state));
}

void Session::stop_unreported() {
  end_recording(false);
  store_.finish();
}

}  // namespace opmem::profile
