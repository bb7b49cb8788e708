// From a trial's traces to its verdict. Whatever could make "fits" wrong makes it unknown.
#include <fmt/core.h>
#include <opmem/detail/devices.h>
#include <opmem/detail/notes.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "fit_trial.h"
#include "report/text.h"

namespace opmem::cli {
namespace {

std::optional<OutOfMemoryReport> card_failure(const Trace& trace) {
  std::optional<OutOfMemoryReport> latest;
  for (const OutOfMemoryReport& failure : trace.report.out_of_memory()) {
    if (failure.device.is_cuda()) latest = failure;
  }
  return latest;
}

std::int64_t reserved_on(const Trace& trace, c10_mem::Device device) {
  const Totals totals = trace.report.totals(device);
  return std::max(totals.peak, totals.peak_reserved);
}

std::int64_t card_peak(const Trace& trace) {
  const c10_mem::Device device = detail::main_device(trace.report);
  return device.is_cuda() ? trace.report.totals(device).peak : 0;
}

std::string failure_of(const Trace& trace) {
  return report::printable(detail::note_of(trace.report, detail::kFailureNote));
}

bool was_killed_by_us(const Trial& trial, const Trace& trace) {
  return !trial.reason.empty() && trace.has_warning("no_stop_record");
}

// torch recovers from some failures by itself, as when cuDNN takes a smaller workspace.
bool ran_out(const Trial& trial, const Trace& trace) {
  return card_failure(trace) && (trial.reason == "memory" || !failure_of(trace).empty());
}

std::string command_failure(const std::vector<Trace>& traces, const Ending& ending) {
  if (ending.signal != 0) {
    return fmt::format("the command was killed by signal {} ({})", ending.signal,
                       strsignal(ending.signal));
  }
  if (ending.status == 0) return "";
  for (const Trace& trace : traces) {
    const std::string failure = failure_of(trace);
    if (failure.starts_with("died")) return fmt::format("the program {}, as shown above", failure);
  }
  return fmt::format("the command exited with status {}", ending.status);
}

std::string doubt_of_traces(const Trial& trial) {
  for (const Trace& trace : trial.traces) {
    if (was_killed_by_us(trial, trace)) continue;
    for (const std::string& doubt :
         detail::doubts(trace.report, {.device = c10_mem::Device::cuda(0), .is_limit = false})) {
      if (!doubt.ends_with("(not_modelled)")) return report::printable(doubt);
    }
  }
  return "";
}

// Each process finds its cards empty, so those that ran together are added up here.
std::string doubt_of_sharing(const Trial& trial, const FitSetting& setting) {
  const auto start_of = [](const Trace& trace) {
    return std::strtod(detail::note_of(trace.report, "started").c_str(), nullptr) / 1e9;
  };
  for (const Trace& latest : trial.traces) {
    std::int64_t sum = 0;
    int count = 0;
    for (const Trace& other : trial.traces) {
      const double since = start_of(latest) - start_of(other);
      const std::int64_t bytes = reserved_on(other, trial.device);
      const bool has_ended = since > other.process.seconds && !was_killed_by_us(trial, other);
      if (bytes == 0 || since < 0 || has_ended) continue;
      sum += bytes + setting.margin;
      ++count;
    }
    if (count > 1 && sum > setting.capacity) {
      return fmt::format("{} processes share the card. Each fits, but their peaks add up to {}",
                         count, format_bytes(sum));
    }
  }
  return "";
}

// The virtual GPU leaves a file that says so.
std::string unprofiled_process(const Trial& trial) {
  for (const auto& entry : std::filesystem::directory_iterator(trial.folder->path())) {
    std::string line;
    if (entry.path().filename().native().starts_with(virtual_gpu::kUnprofiledPrefix) &&
        std::getline(std::ifstream(entry.path()), line)) {
      return report::printable(line);
    }
  }
  return "";
}

std::string missing_bytes(const Trial& trial) {
  for (const Trace& trace : trial.traces) {
    const std::string line = detail::note_of(trace.report, "fit.missing");
    if (!line.empty()) return report::printable(line);
  }
  return "";
}

std::string why_no_card(const std::vector<Trace>& traces) {
  if (traces.empty())
    return "the command ran no Python that opmem could join, as with -I, -E or -S";
  return "the program never used the GPU. fit sees what PyTorch puts on a CUDA device";
}

}  // namespace

void judge(Trial& trial, const FitSetting& setting, const Ending& ending) {
  const auto doubt = [&](const std::string& cause) {
    if (trial.cause.empty()) trial.cause = cause;
  };
  if (trial.reason == "refusal") doubt(trial.message);
  doubt(unprofiled_process(trial));
  doubt(command_failure(trial.traces, ending));
  const std::string no_card = why_no_card(trial.traces);
  std::erase_if(trial.traces, [](const Trace& trace) {
    return card_peak(trace) == 0 && !card_failure(trace) &&
           !trace.has_warning("cuda_allocator_unseen") && !trace.has_warning("adapter_failed") &&
           !trace.has_warning("not_modelled");
  });
  if (trial.traces.empty()) return doubt(no_card);

  std::stable_sort(trial.traces.begin(), trial.traces.end(), [&](const Trace& a, const Trace& b) {
    return std::pair(ran_out(trial, a), card_peak(a)) > std::pair(ran_out(trial, b), card_peak(b));
  });
  const Trace& judged = trial.traces.front();
  const auto failure = ran_out(trial, judged) ? card_failure(judged) : std::nullopt;
  trial.device = failure ? failure->device : detail::main_device(judged.report);
  trial.steps = trial.number("steps");
  if (trial.device.is_cuda()) {
    trial.allocated = std::max(judged.report.totals(trial.device).peak,
                               failure ? failure->held + failure->requested : 0);
    trial.reserved = std::max(trial.allocated, reserved_on(judged, trial.device));
  }
  if (failure) {
    trial.verdict = Verdict::kTooLarge;
    return trial.cause.clear();
  }
  doubt(doubt_of_traces(trial));
  if (trial.reason == "memory") doubt("the program raised an out-of-memory error of its own");
  doubt(doubt_of_sharing(trial, setting));
  if (!trial.cause.empty()) return;
  doubt(missing_bytes(trial));
  if (trial.allocated == 0) return doubt(no_card);
  trial.lacks_bytes = !trial.cause.empty();
  if (!trial.lacks_bytes) trial.verdict = Verdict::kFits;
}

}  // namespace opmem::cli
