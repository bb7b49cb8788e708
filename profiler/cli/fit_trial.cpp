#include "fit_trial.h"

#include <fmt/core.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/secrets.h>
#include <opmem/detail/switches.h>
#include <opmem/error.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <fstream>

#include "fit_keeper.h"
#include "profile/run_settings.h"
#include "report/text.h"
#include "virtual_gpu.h"

namespace opmem::cli {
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
  setenv(names::kRun, fmt::format("{}-{}", nanoseconds_now(), own_id()).c_str(), 1);
  setenv(names::kCommand, report::clip(detail::redacted_command(command), 1000).c_str(), 1);
  setenv(names::kQuiet, "1", 1);
  unsetenv(names::kMaxTraceBytes);
  unsetenv(names::kHeapThreshold);
  join_python_processes();
}

void set_trial_card(const FitSetting& setting, Variant variant) {
  use_virtual_gpu(setting.machine);
  set_number("OPMEM_VIRTUAL_GPU_BYTES", setting.capacity);
  set_number("OPMEM_VIRTUAL_GPU_OUTSIDE_BYTES", setting.margin);
  set_number("OPMEM_VIRTUAL_GPU_LENT_BYTES", variant == Variant::kUnlimited ? kLentBytes : 0);
  set_number("OPMEM_VIRTUAL_GPU_RANKS", setting.ranks);
  set_number("OPMEM_FIT_STEPS", setting.steps);
  set_number("OPMEM_FIT_MOST_STEPS", setting.most_steps);
  if (variant == Variant::kExpandable) ask_for_expandable_segments();
}

// A progress bar that is killed leaves it hidden.
void show_cursor() {
  const char* const terminal = std::getenv("TERM");
  if (terminal == nullptr || std::strcmp(terminal, "dumb") == 0) return;
  if (isatty(STDERR_FILENO) != 0) std::fputs("\033[?25h", stderr);
}

}  // namespace

std::string Trial::note(const std::string& key) const {
  return traces.empty() ? "" : detail::note_of(traces.front().report, ("fit." + key).c_str());
}

std::int64_t Trial::number(const std::string& key) const {
  return std::strtoll(note(key).c_str(), nullptr, 10);
}

bool is_expandable_set() {
  return std::any_of(kAllocatorVariables.begin(), kAllocatorVariables.end(), [](const char* name) {
    const char* const value = std::getenv(name);
    return value != nullptr && std::strstr(value, kExpandableOption) != nullptr;
  });
}

Trial run_trial(const FitSetting& setting, const std::vector<std::string>& command,
                Variant variant) {
  Trial trial;
  trial.folder = std::make_shared<sandbox::ScratchFolder>();
  const std::filesystem::path& folder = trial.folder->path();
  const std::filesystem::path stop_file = folder / "ending";
  const std::unique_ptr<sandbox::Sandbox> sandbox = make_sandbox(setting.sandbox);
  const Ending ending = run_kept(command, sandbox.get(), stop_file, [&] {
    set_trial_profile(folder, command);
    set_trial_card(setting, variant);
    setenv("OPMEM_FIT_ENDING", stop_file.c_str(), 1);
    if (setting.keeps_stdout) dup2(STDERR_FILENO, STDOUT_FILENO);
  });
  show_cursor();
  if (sandbox) trial.effects = sandbox->finish();

  std::ifstream told(stop_file);
  std::getline(told, trial.reason);
  std::getline(told, trial.message, '\0');
  trial.message = report::printable(trial.message);
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
    try {
      if (path.extension() == ".opmem") trial.traces.push_back(load_trace(path));
    } catch (const Error&) {
      // A helper was killed as its trace began.
    }
  }
  judge(trial, setting, ending);
  return trial;
}

}  // namespace opmem::cli
