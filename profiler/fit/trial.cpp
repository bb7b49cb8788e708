#include "trial.h"

#include <fmt/core.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/secrets.h>
#include <opmem/detail/switches.h>
#include <opmem/error.h>
#include <opmem/profiler.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>

#include "keeper.h"
#include "profile/run_settings.h"
#include "strings/strings.h"
#include "verdict.h"

namespace opmem::fit {
namespace {

// A program that takes whatever it can get must still come to an end.
constexpr std::int64_t kLentBytes = std::int64_t{8} << 40;
constexpr std::array kAllocatorVariables{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"};
constexpr const char* kExpandableOption = "expandable_segments:True";

void set_number(const char* variable, std::int64_t value) {
  setenv(variable, std::to_string(value).c_str(), 1);
}

std::int64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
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
  setenv(names::kRun, fmt::format("{}-{}", nanoseconds_now(), getpid()).c_str(), 1);
  setenv(names::kCommand, report::clip(detail::redacted_command(command), 1000).c_str(), 1);
  setenv(names::kQuiet, "1", 1);
  unsetenv(names::kMaxTraceBytes);
  unsetenv(names::kHeapThreshold);
  join_python_processes();
}

void set_trial_card(const TrialRequest& request) {
  use_virtual_gpu(request.machine);
  set_number("OPMEM_VIRTUAL_GPU_BYTES", request.capacity);
  set_number("OPMEM_VIRTUAL_GPU_OUTSIDE_BYTES", request.margin);
  set_number("OPMEM_VIRTUAL_GPU_LENT_BYTES",
             request.variant == Variant::kUnlimited ? kLentBytes : 0);
  set_number("OPMEM_VIRTUAL_GPU_RANKS", request.ranks);
  set_number("OPMEM_FIT_STEPS", request.steps);
  set_number("OPMEM_FIT_MOST_STEPS", request.most_steps);
  if (request.variant == Variant::kExpandable) ask_for_expandable_segments();
}

// The file has a word for the reason, and then a line of the program or a message.
void read_stop(const std::filesystem::path& file, Trial& trial) {
  std::ifstream told(file);
  std::string reason;
  if (!std::getline(told, reason)) return;
  trial.stop = reason == "steps"    ? Stop::kEnoughSteps
               : reason == "memory" ? Stop::kOutOfMemory
                                    : Stop::kRefused;
  std::getline(told, trial.stopped_at, '\0');
}

}  // namespace

bool is_expandable_set() {
  return std::any_of(kAllocatorVariables.begin(), kAllocatorVariables.end(), [](const char* name) {
    const char* const value = std::getenv(name);
    return value != nullptr && std::strstr(value, kExpandableOption) != nullptr;
  });
}

Trial run_trial(const TrialRequest& request) {
  Trial trial;
  trial.folder = std::make_shared<sandbox::ScratchFolder>();
  const std::filesystem::path& folder = trial.folder->path();
  const std::filesystem::path stop_file = folder / "ending";
  const auto sandbox =
      request.sandbox ? std::make_unique<sandbox::Sandbox>(*request.sandbox) : nullptr;
  const Ending ending = run_kept(request.command, sandbox.get(), stop_file, [&] {
    set_trial_profile(folder, request.command);
    set_trial_card(request);
    setenv("OPMEM_FIT_ENDING", stop_file.c_str(), 1);
    if (request.keeps_stdout) dup2(STDERR_FILENO, STDOUT_FILENO);
  });
  if (sandbox) trial.effects = sandbox->finish();

  read_stop(stop_file, trial);
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    try {
      if (path.extension() == ".opmem") trial.traces.push_back({path, load(path)});
    } catch (const Error&) {
      // A helper was killed as its trace began.
    }
  }
  judge(trial, request, ending);
  return trial;
}

}  // namespace opmem::fit
