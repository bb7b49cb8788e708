#include <fmt/chrono.h>
#include <opmem/error.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <iostream>

#include "commands.h"
#include "profile/run_settings.h"
#include "report/text.h"
#include "size.h"
#include "summary.h"
#include "system.h"

namespace opmem::cli {
namespace {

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

void prepend(const char* variable, const std::string& entry) {
  const char* const own = std::getenv(variable);
  setenv(variable, (own != nullptr && *own != '\0' ? entry + ':' + own : entry).c_str(), 1);
}

void preload_heap_library(const RunArguments& arguments) {
  const std::int64_t threshold =
      parse_size(arguments.heap_threshold.value_or("4KiB"), "--heap-threshold");
  setenv(settings::kHeapThreshold, std::to_string(threshold).c_str(), 1);
  const fs::path library =
      (program_folder() / OPMEM_BIN_TO_LIB / "libopmem_heap.so").lexically_normal();
  if (!fs::exists(library)) {
    throw std::runtime_error(
        fmt::format("--heap needs {}: install opmem again", printable(library.native())));
  }
  // LD_PRELOAD is split at spaces, with no way to quote one. The search path is not.
  const bool has_space = library.native().find(' ') != std::string::npos;
  if (has_space) prepend("LD_LIBRARY_PATH", library.parent_path());
  prepend("LD_PRELOAD", has_space ? library.filename() : library);
  // A program built with AddressSanitizer would refuse to start behind another library.
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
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
  setenv(settings::kFlags, report::join(arguments.flags, " ").c_str(), 1);
  setenv(settings::kMaxTraceBytes, std::to_string(max_trace).c_str(), 1);

  prepend("PYTHONPATH", (program_folder() / OPMEM_BIN_TO_DATA / "opmem/site").lexically_normal());
  unsetenv(settings::kHeapThreshold);
  if (arguments.heap) preload_heap_library(arguments);
}

std::vector<fs::path> traces_if_any(const fs::path& folder) {
  try {
    return traces_in(folder);
  } catch (const fs::filesystem_error&) {
    return {};
  }
}

bool recorded_memory(const Report& report) {
  const std::vector<c10_mem::Device> devices = report.devices();
  return !report.out_of_memory().empty() ||
         std::any_of(devices.begin(), devices.end(), [&](c10_mem::Device device) {
           const Totals totals = report.totals(device);
           return totals.allocations != 0 || totals.peak != 0;
         });
}

// Loads this run's traces, and removes those of helper processes that recorded no memory.
std::vector<Trace> collect(const fs::path& folder, const std::vector<fs::path>& earlier) {
  std::vector<Trace> traces;
  for (const fs::path& path : traces_if_any(folder)) {
    if (std::binary_search(earlier.begin(), earlier.end(), path)) continue;
    // Other hosts may be writing to a shared folder.
    if (!path.filename().native().starts_with(host_name() + '-')) continue;
    try {
      Trace trace = load_trace(path);
      if (recorded_memory(trace.report)) {
        traces.push_back(std::move(trace));
      } else if (!trace.has_warning("still_running")) {
        std::error_code ignored;
        fs::remove(path, ignored);
      }
    } catch (const Error& error) {
      std::cerr << "opmem: " << error.what() << '\n';
    }
  }
  sort_heaviest_first(traces);
  return traces;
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
                           const fs::path& folder, const Cgroup& cgroup) {
  constexpr int kMaxPostMortems = 2;
  std::string text;
  if (ending.signal != 0) {
    text += fmt::format("opmem: the command was killed by signal {} ({})\n", ending.signal,
                        strsignal(ending.signal));
  }
  if (!traces.empty())
    text +=
        "opmem: " + std::string(traces.size() > 1 ? "\n" : "") + summary(traces, Detail::kShort);
  int killed = 0;
  for (const Trace& trace : traces) {
    if (trace.has_warning("no_stop_record") && killed++ < kMaxPostMortems)
      text += post_mortem(trace);
  }
  if (killed > 0 || ending.signal != 0) text += cgroup_text(cgroup);
  if (traces.empty()) {
    return text +
           "opmem: no trace was recorded. It takes Python with NumPy, PyTorch or JAX (without -I, "
           "-E or "
           "-S), a program linked to opmem, or --heap and a dynamically linked program.\n";
  }
  return text + fmt::format("\nFor more: opmem report {}\n", printable(folder.native()));
}

}  // namespace

void run(const RunArguments& arguments, const std::vector<std::string>& program) {
  const fs::path folder = arguments.folder.empty() ? default_folder() : fs::path(arguments.folder);
  set_environment(arguments, folder);
  std::error_code error;
  const bool created = fs::create_directories(folder, error);
  if (error) {
    std::cerr << fmt::format("opmem: cannot create {}: {}. The command runs without a profile.\n",
                             printable(folder.native()), error.message());
    unsetenv(settings::kFolder);
    end_like(run_command(program));
  }
  const std::vector<fs::path> earlier = traces_if_any(folder);
  const Cgroup cgroup = read_cgroup();

  const Ending ending = run_command(program);
  try {
    std::cerr << closing_report(collect(folder, earlier), ending, folder, cgroup);
  } catch (const std::exception& failure) {
    std::cerr << "opmem: " << failure.what() << '\n';  // The exit status stays the command's.
  }
  if (created && arguments.folder.empty()) fs::remove(folder, error);  // Only if it is empty.
  end_like(ending);
}

}  // namespace opmem::cli
