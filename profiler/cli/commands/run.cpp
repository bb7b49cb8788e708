#include <fmt/chrono.h>
#include <opmem/detail/secrets.h>
#include <opmem/detail/size.h>
#include <opmem/detail/switches.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <iostream>

#include "cli/commands/commands.h"
#include "cli/commands/summary.h"
#include "cli/commands/virtual_gpu.h"
#include "cli/process/exit.h"
#include "cli/process/system.h"
#include "cli/traces/collect.h"
#include "fit/card_names.h"
#include "fit/launch.h"
#include "profile/run_settings.h"
#include "strings/strings.h"

namespace opmem::cli {
namespace {

using detail::parse_size;
namespace fs = std::filesystem;
namespace settings = profile::run_settings;
using report::printable;

fs::path default_folder() {
  const std::string stem =
      fmt::format("opmem-{:%Y%m%d-%H%M%S}", fmt::localtime(std::time(nullptr)));
  std::string name = stem;
  std::error_code ignored;
  for (int number = 2; fs::exists(name, ignored); ++number)
    name = fmt::format("{}-{}", stem, number);
  return name;
}

void preload_heap_library(const RunArguments& arguments) {
  const std::int64_t threshold =
      parse_size(arguments.heap_threshold.value_or("4KiB"), "--heap-threshold");
  setenv(settings::kHeapThreshold, std::to_string(threshold).c_str(), 1);
  fit::preload("libopmem_heap.so");
}

// The second is WSL's.
bool has_gpu_driver() {
  std::error_code ignored;
  return fs::exists("/dev/nvidiactl", ignored) || fs::exists("/dev/dxg", ignored);
}

ProfilerOptions chosen_options(const RunArguments& arguments) {
  ProfilerOptions options = arguments.options;
  const bool has_chosen = arguments.light || options.with_stack || options.with_modules ||
                          options.with_tensors || !options.ops;
  if (!has_chosen) detail::turn_on_explain(options);
  return options;
}

void set_environment(const RunArguments& arguments, const fs::path& folder) {
  std::int64_t max_trace = 0;
  if (arguments.max_trace) {
    max_trace = parse_size(*arguments.max_trace, "--max-trace");
    if (max_trace < std::int64_t{8} << 20 || max_trace > std::int64_t{32} << 30) {
      throw std::invalid_argument("--max-trace must be between 8 MiB and 32 GiB");
    }
  }
  setenv(settings::kFolder, fs::absolute(folder).c_str(), 1);
  const ProfilerOptions options = chosen_options(arguments);
  setenv(settings::kSwitches, detail::switch_names(options).c_str(), 1);
  setenv(settings::kMaxTraceBytes, std::to_string(max_trace).c_str(), 1);

  fit::join_python_processes();
  unsetenv(settings::kQuiet);
  unsetenv(settings::kHeapThreshold);
  if (arguments.heap) preload_heap_library(arguments);
  // The virtual GPU preloads it too, ahead of itself.
  const bool has_defaults = options.with_retainers;
  if (!arguments.virtual_gpu && (options.with_native_stacks || (has_defaults && has_gpu_driver())))
    fit::preload(fit::kCudaCallsLibrary);
}

// Quotes a path for a shell, so that it cannot be mistaken for an option.
std::string shell_word(const std::string& path) {
  std::string word = path.starts_with('-') ? "./" + path : path;
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::strchr("%+,-./:=@_", c) != nullptr;
  };
  if (std::all_of(word.begin(), word.end(), is_plain)) return word;
  const bool needs_escapes = printable(word) != word;
  std::string quoted = needs_escapes ? "$'" : "'";
  for (const char c : word) {
    if (needs_escapes && !is_plain(c)) {
      quoted += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    } else {
      quoted += c == '\'' ? "'\\''" : std::string(1, c);
    }
  }
  return quoted + '\'';
}

std::string cgroup_text(const Cgroup& before) {
  const Cgroup now = read_cgroup();
  std::vector<std::string> parts;
  if (now.limit) parts.push_back("memory limit " + format_bytes(*now.limit));
  if (now.oom_kills) {
    parts.push_back(fmt::format("OOM kills {}, of which {} during this run", *now.oom_kills,
                                *now.oom_kills - before.oom_kills.value_or(0)));
  }
  return parts.empty() ? "" : fmt::format("\ncgroup: {}\n", report::join(parts, "; "));
}

std::string closing_report(const std::vector<Trace>& traces, const Ending& ending,
                           const fs::path& folder, const Cgroup& cgroup,
                           const std::string& effects) {
  constexpr int kMaxPostMortems = 2;
  std::string text;
  if (ending.signal != 0) {
    text += fmt::format("opmem: the command was killed by signal {} ({})\n", ending.signal,
                        strsignal(ending.signal));
  }
  if (!traces.empty()) {
    const bool was_killed = traces.front().has_warning("no_stop_record");
    text += summary(traces, {.lead = "opmem: ",
                             .screen = {.has_guess_list = true, .has_post_mortem = was_killed}});
  }
  text += guesses_text(traces);
  int killed = 0;
  for (const Trace& trace : traces) {
    if (trace.has_warning("no_stop_record") && killed++ < kMaxPostMortems)
      text += post_mortem(trace);
  }
  if (killed > 0 || ending.signal != 0) text += cgroup_text(cgroup);
  text += effects;
  if (traces.empty()) {
    return text +
           "opmem: no trace was recorded. That needs Python with NumPy, PyTorch or JAX (without "
           "-I, -E or -S), a program linked to opmem or to CUDA's shared runtime, or --heap and a "
           "dynamically linked program.\n";
  }
  return text + fmt::format("\nFor more: opmem report {}\n", shell_word(folder));
}

// With -o, what the program wrote is kept beside the traces.
std::string finish_sandbox(sandbox::Sandbox* sandbox, const std::string& chosen_folder) {
  if (sandbox == nullptr) return "";
  const sandbox::Effects effects = sandbox->finish();
  return effects_text(effects, keep_files_in(chosen_folder, effects));
}

Ending run_command(const std::vector<std::string>& program, const sandbox::Sandbox* sandbox) {
  const auto prepare = [&] {
    if (sandbox != nullptr) sandbox->enter();
  };
  return supervisor::run_in_foreground(program, prepare,
                                       fit::library_folder() / "opmem/signal-probe");
}

Ending run_and_report(const RunArguments& arguments, const std::vector<std::string>& program) {
  if (arguments.virtual_gpu) fit::machine_named(*arguments.virtual_gpu, "--virtual-gpu");
  const auto options = arguments.virtual_gpu ? sandbox_options(arguments.sandbox) : std::nullopt;
  const auto sandbox = options ? std::make_unique<sandbox::Sandbox>(*options) : nullptr;
  const fs::path folder = arguments.folder.empty() ? default_folder() : fs::path(arguments.folder);
  set_environment(arguments, folder);
  std::optional<sandbox::ScratchFolder> scratch;
  if (arguments.virtual_gpu) {
    fit::use_virtual_gpu(fit::machine_named(*arguments.virtual_gpu, "--virtual-gpu"),
                         scratch.emplace().path());
  }
  std::error_code error;
  const bool created = fs::create_directories(folder, error);
  if (error) {
    std::cerr << fmt::format("opmem: cannot create {}: {}. The command runs without a profile.\n",
                             printable(folder.native()), error.message());
    unsetenv(settings::kFolder);
    const Ending ending = run_command(program, sandbox.get());
    std::cerr << finish_sandbox(sandbox.get(), "");
    return ending;
  }
  Collector collector(folder, !arguments.folder.empty());
  setenv(settings::kRun, collector.run_id().c_str(), 1);
  setenv(settings::kCommand, report::clip(detail::redacted_command(program), 1000).c_str(), 1);
  // The sandbox would give the program a private copy of the shared memory.
  const std::optional<fs::path> table = sandbox ? std::nullopt : collector.offer_replay();
  setenv(settings::kReplayTable, table.value_or("").c_str(), 1);
  const Cgroup cgroup = read_cgroup();

  const Ending ending = run_command(program, sandbox.get());
  exit_on_interrupt(ending);
  try {
    const std::string effects = finish_sandbox(sandbox.get(), arguments.folder);
    const std::vector<Trace> traces = collector.collect(ending);
    std::cerr << closing_report(traces, ending, folder, cgroup, effects);
    if (collector.has_earlier_traces()) {
      std::cerr << fmt::format(
          "opmem: {} also holds an earlier run. `report` and `check` read both, and tell them "
          "apart.\n",
          shell_word(folder));
    }
  } catch (const std::exception& failure) {
    std::cerr << "opmem: " << failure.what() << '\n';  // The exit status stays the command's.
  }
  if (created && arguments.folder.empty()) fs::remove(folder, error);  // Only if it is empty.
  return ending;
}

}  // namespace

void run(const RunArguments& arguments, const std::vector<std::string>& program) {
  exit_like(run_and_report(arguments, program));
}

}  // namespace opmem::cli
