#include "trial.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/secrets.h>
#include <opmem/detail/switches.h>
#include <opmem/error.h>
#include <opmem/profiler.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "fit/verdict/missing_calls.h"
#include "fit/verdict/stages.h"
#include "fit/verdict/verdict.h"
#include "fork_servers.h"
#include "profile/run_settings.h"
#include "strings/strings.h"
#include "virtual_gpu/request.h"

namespace opmem::fit {
namespace {

// A program that takes whatever it can get must still come to an end.
constexpr std::int64_t kExtraBytes = std::int64_t{8} << 40;
constexpr std::array kAllocatorVariables{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"};
constexpr const char* kExpandableOption = "expandable_segments:True";

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

bool is_expandable(const TrialRequest& request) {
  return request.variant == Variant::kExpandable ||
         std::count(request.changes.begin(), request.changes.end(),
                    Change{Change::Kind::kExpandableSegments}) != 0;
}

// Releases of torch differ in which variable they prefer, so the option joins those that are set.
void ask_for_expandable_segments() {
  bool is_asked = false;
  for (const char* const variable : kAllocatorVariables) {
    const char* const own = std::getenv(variable);
    if (own == nullptr || *own == '\0') continue;
    setenv(variable, fmt::format("{},{}", own, kExpandableOption).c_str(), 1);
    is_asked = true;
  }
  if (!is_asked) setenv(kAllocatorVariables[0], kExpandableOption, 1);
}

void set_trial_profile(const std::filesystem::path& folder,
                       const std::vector<std::string>& command) {
  namespace names = profile::run_settings;
  ProfilerOptions options;
  detail::turn_on_explain(options);
  setenv(names::kFolder, folder.c_str(), 1);
  setenv(names::kSwitches, detail::switch_names(options).c_str(), 1);
  setenv(names::kRun, fmt::format("{}-{}", nanoseconds_now(), getppid()).c_str(), 1);
  setenv(names::kCommand, report::clip(detail::redacted_command(command), 1000).c_str(), 1);
  setenv(names::kTrial, "1", 1);
  unsetenv(names::kMaxTraceBytes);
  unsetenv(names::kHeapThreshold);
  join_python_processes();
}

nlohmann::json fields_of(const TrialRequest& request) {
  nlohmann::json changes = nlohmann::json::object();
  for (const Change& change : request.changes) changes[to_string({change.kind})] = change.number;
  nlohmann::json branches = nlohmann::json::array();
  for (const auto& [file, line, first_line, open_clauses] : request.branches) {
    branches.push_back({{"file", file},
                        {"line", line},
                        {"first_line", first_line},
                        {"open_clauses", open_clauses}});
  }
  return {{"changes", changes},
          {"unchanged_ranks", request.unchanged_ranks},
          {"unchanged_cards", request.unchanged_cards},
          {"capacity", request.capacity},
          {"margin", request.margin.context},
          {"first_communicator", request.margin.first_communicator},
          {"further_communicator", request.margin.further_communicator},
          {"extra_bytes", request.variant == Variant::kUnlimited ? kExtraBytes : 0},
          {"guess_end", request.guess_end},
          {"ranks", request.ranks},
          {"is_probe", request.is_probe},
          {"last_new_step", request.last_new_step},
          {"steps", request.steps},
          {"seconds", request.seconds},
          {"patience", request.patience},
          {"has_real_writes", request.has_real_writes()},
          {"looks_ahead", request.looks_ahead},
          {"branches", branches},
          {"has_whole_evaluations", request.has_whole_evaluations},
          {"measures_all", request.measures_all},
          {"shared_folder", request.shared_folder ? request.shared_folder->path().native() : ""},
          {"least_steps", request.least_steps}};
}

void silence() {
  const sandbox::Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nothing.get(), stream);
}

std::unique_ptr<Launch> start(const TrialRequest& request) {
  if (auto launch = request.fork_servers ? request.fork_servers->take(request) : nullptr) {
    launch->order(fields_of(request), is_expandable(request));
    return launch;
  }
  auto launch = std::make_unique<Launch>();
  const std::filesystem::path& folder = launch->folder->path();
  nlohmann::json fields = launch->request = fields_of(request);
  fields["results"] = folder / "results";
  if (request.fork_servers && !is_expandable(request))
    fields["orders"] = request.fork_servers->invite(*launch);
  if (request.sandbox) launch->sandbox = std::make_unique<sandbox::Sandbox>(*request.sandbox);
  launch->processes.emplace(request.command, [&] {
    set_trial_profile(folder, request.command);
    use_virtual_gpu(request.machine, folder);
    if (!request.has_real_writes() && !request.keeps_files) fields["last_process"] = getpid();
    setenv(virtual_gpu::kRequestVariable, fields.dump().c_str(), 1);
    if (is_expandable(request)) ask_for_expandable_segments();
    if (request.keeps_stdout) dup2(STDERR_FILENO, STDOUT_FILENO);
    if (launch->sandbox) launch->sandbox->enter();
    // After a jump ahead, the program's logs and errors would mislead.
    if (request.is_silent || request.looks_ahead) silence();
  });
  return launch;
}

const ProcessResult* stopped_process(const ResultPipe& pipe) {
  for (const auto& [pid, result] : pipe.results()) {
    if (result.stop != Stop::kNone && result.stop != Stop::kTimeSpent) return &result;
  }
  return nullptr;
}

// A shell's loop may never end: one that restarts a program, or a long sweep.
bool keeps_starting_programs(const ResultPipe& pipe, double times_spent) {
  constexpr int kMostRepeats = 2;
  constexpr int kMostPrograms = 8;
  constexpr double kMostTimes = 10;
  std::map<std::int64_t, int> ended;
  int programs = 0;
  for (const auto& [pid, result] : pipe.results()) {
    if (result.command == 0 || result.rank != 0 || !result.has_ended) continue;
    ++ended[result.command];
    ++programs;
  }
  return std::any_of(pipe.results().begin(), pipe.results().end(), [&](const auto& each) {
    if (each.second.command == 0 || each.second.has_ended) return false;
    return (times_spent > 1 && ended[each.second.command] >= kMostRepeats) ||
           (times_spent > kMostTimes && programs >= kMostPrograms);
  });
}

void read_traces(Trial& trial, const ResultPipe& pipe, std::int64_t server) {
  for (const std::filesystem::path& path :
       std::filesystem::directory_iterator(trial.folder->path())) {
    try {
      if (path.extension() != ".opmem") continue;
      const Report report = load(path);
      if (report.process().pid == server) continue;
      const auto found = pipe.results().find(report.process().pid);
      trial.traces.push_back(
          {path, report, found != pipe.results().end() ? found->second : ProcessResult{}});
    } catch (const Error&) {
      // A helper was killed as its trace began.
    }
  }
  // After an exec, as of a launcher's, the result is the later program's.
  for (TraceFile& trace : trial.traces) {
    for (const TraceFile& other : trial.traces) {
      if (other.report.process().pid == trace.report.process().pid &&
          detail::note_of(other.report, "started") > detail::note_of(trace.report, "started"))
        trace.result = {};
    }
  }
  for (const auto& [pid, result] : pipe.results()) {
    if (result.shares) trial.shares = result.shares;
    for (const std::int64_t attempt : result.discarded)
      std::erase_if(trial.traces, [&](auto& trace) { return trace.result.attempt == attempt; });
  }
}

}  // namespace

bool Trial::is_complete() const {
  const std::vector<const TraceFile*> all = all_traces(*this);
  return has_figures() && !result.is_stopped() && !has_commands_left &&
         !(shares && shares->is_partial()) &&
         std::none_of(all.begin(), all.end(),
                      [](const TraceFile* trace) { return trace->result.has_skipped(); });
}

Trial run_trial(const TrialRequest& request,
                const std::function<void(const ProcessResult&)>& on_news) {
  const supervisor::DeferredInterrupts deferred;
  Trial trial;
  std::unique_ptr<Launch> launch = start(request);
  trial.folder = launch->folder;
  ResultPipe& pipe = launch->pipe;
  const std::int64_t began = nanoseconds_now();
  const auto should_stop = [&] {
    for (const auto& [pid, result] : pipe.results()) {
      if (!result.has_ended) on_news(result);
    }
    const double seconds = static_cast<double>(nanoseconds_now() - began) / 1e9;
    trial.has_commands_left |=
        request.steps == 0 && keeps_starting_programs(pipe, seconds / request.seconds);
    return trial.has_commands_left || stopped_process(pipe) != nullptr;
  };
  const Ending ending = launch->wait(should_stop);
  if (!launch->can_fork_again) launch->processes.reset();
  if (!launch->can_fork_again && launch->sandbox) trial.effects = launch->sandbox->finish();

  pipe.read();
  if (const ProcessResult* const stopped = stopped_process(pipe)) trial.result = *stopped;
  read_traces(trial, pipe, launch->server);
  judge(trial, request, ending);
  if (std::optional<Cause> cause = cause_in_changes(request, trial)) {
    trial.verdict = Verdict::kInconclusive;
    trial.cause = std::move(cause);
    trial.filling.reset();
  }
  judge_missing_calls(trial, pipe);
  separate_stages(trial);
  if (launch->can_fork_again) request.fork_servers->keep(request, std::move(launch));
  return trial;
}

}  // namespace opmem::fit
