#include "cli/commands/fit/fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <regex>

#include "cli/commands/fit/fit_output.h"
#include "cli/process/exit.h"
#include "cli/process/system.h"
#include "fit/verdict/stages.h"
#include "os/terminal.h"
#include "strings/strings.h"

namespace opmem::cli {
namespace {

using fit::Command;
using fit::Variant;
using fit::Verdict;

constexpr std::int64_t kMaxSearched = 1'000'000'000'000;
constexpr std::chrono::seconds kBetweenLines{5};

fit::Range range_of(const std::string& text, const Command& program) {
  std::smatch parts;
  if (text.size() > 200 ||
      !std::regex_match(text, parts, std::regex(R"(([A-Za-z_][\w-]*)=(\d+)\.\.(\d+))"))) {
    throw std::invalid_argument(fmt::format(
        "--largest takes NAME=LOW..HIGH, as in B=1..512, not '{}'", report::clip(text, 200)));
  }
  const std::int64_t low = whole_number(parts[2], "--largest's LOW", 0, kMaxSearched);
  fit::Range range{parts[1], low, whole_number(parts[3], "--largest's HIGH", low, kMaxSearched)};
  if (range.command_for(low, program) == program) {
    throw std::invalid_argument(fmt::format(
        "--largest needs {{{0}}} in the command, as in: python train.py --batch {{{0}}}",
        range.name));
  }
  return range;
}

// A progress bar that is killed leaves it hidden.
void show_cursor() {
  const char* const terminal = std::getenv("TERM");
  if (terminal == nullptr || std::strcmp(terminal, "dumb") == 0) return;
  if (stderr_is_terminal()) std::fputs("\033[?25h", stderr);
}

class ProgressPrinter {
 public:
  ProgressPrinter(std::string searched_name, const fit::TrialRequest& request)
      : name_(std::move(searched_name)), request_(request) {}

  void operator()(const fit::Progress& progress) {
    if (progress.running != nullptr) return running(*progress.running);
    if (progress.result == nullptr) return starting(progress);
    show_cursor();
    const fit::Trial& trial = *progress.result;
    if (progress.variant == Variant::kUnlimited && !trial.has_figures()) {
      fmt::print(stderr, "\nopmem: that run gave no figure: {}\n",
                 trial.cause ? cause_text(*trial.cause) : "it ran out of memory too");
    } else if (progress.value && trial.verdict == Verdict::kTooLarge) {
      fmt::print(stderr, "\nopmem: {}={} does not fit\n", name_, *progress.value);
    } else if (progress.value && trial.open_branch) {
      fmt::print(stderr, "\nopmem: {}={} does not fit if it comes to {}\n", name_, *progress.value,
                 report::printable(trial.open_branch->detail));
    } else if (progress.value && trial.has_figures()) {
      fmt::print(stderr, "\nopmem: {}={} reserves {} of {}\n", name_, *progress.value,
                 format_bytes(trial.reserved), format_bytes(request_.room_of(trial.result)));
    }
  }

 private:
  // A line of its own, as the program's progress bar may have begun one.
  void running(const fit::ProcessResult& result) {
    const auto now = std::chrono::steady_clock::now();
    const fit::Measuring& measuring = result.measuring;
    if (result.steps + result.batches + measuring.measured == 0) last_line_ = now;
    if (now < last_line_ + kBetweenLines) return;
    last_line_ = now;
    if (measuring.samples != 0) {
      return fmt::print(stderr,
                        "\nopmem: looking for the largest sample: {} of {} read, about {} left\n",
                        measuring.measured, measuring.samples, time_words(measuring.seconds_left));
    }
    if (measuring.measured != 0) {
      return fmt::print(stderr, "\nopmem: looking for the stream's largest batch: {} read\n",
                        measuring.measured);
    }
    const bool evaluates = std::exchange(batches_, result.batches) != result.batches;
    fmt::print(stderr, "\nopmem: still running, {}\n",
               evaluates ? fmt::format("at batch {} of an evaluation", result.batches)
                         : fmt::format("after step {}", result.steps));
  }

  void starting(const fit::Progress& progress) {
    batches_ = 0;
    if (progress.rerun == fit::Rerun::kWholeEvaluations) {
      fmt::print(stderr, "\nopmem: it may need all of an evaluation's outputs. Running it whole\n");
    } else if (progress.rerun == fit::Rerun::kLookAhead) {
      fmt::print(stderr, "\nopmem: its later steps may differ. Running some of them\n");
    } else if (progress.rerun == fit::Rerun::kBranches) {
      fmt::print(stderr, "\nopmem: a real run may take other branches. Running them\n");
    } else if (progress.value && progress.is_proof) {
      fmt::print(stderr, "opmem: running the whole job with {}={}\n", name_, *progress.value);
    } else if (progress.value) {
      fmt::print(stderr, "opmem: run {}, with {}={}{}\n", ++runs_, name_, *progress.value,
                 progress.guess_end == virtual_gpu::GuessEnd::kHigh ? " and the high guess" : "");
    } else if (progress.variant == Variant::kUnlimited) {
      fmt::print(stderr,
                 "\nopmem: it ran out of memory. Running it with no limit, to see its needs\n");
    } else if (progress.variant == Variant::kAsGiven &&
               progress.guess_end != virtual_gpu::GuessEnd::kUsual) {
      fmt::print(
          stderr,
          "\nopmem: a value that was not computed may matter. Running it with the {} guess\n",
          progress.guess_end == virtual_gpu::GuessEnd::kLow ? "low" : "high");
    } else if (progress.variant == Variant::kExpandable) {
      fmt::print(stderr, "\nopmem: its tensors may fit. Running it with expandable_segments\n");
    } else if (progress.variant == Variant::kHighMargin) {
      fmt::print(stderr, "\nopmem: it fits with the usual margin. Running it with the high one\n");
    }
  }

  std::string name_;
  const fit::TrialRequest& request_;
  int runs_ = 0;
  std::int64_t batches_ = 0;
  std::chrono::steady_clock::time_point last_line_ = std::chrono::steady_clock::now();
};

void make_folder(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error) return;
  throw std::runtime_error(
      fmt::format("cannot create '{}': {}", report::printable(folder), error.message()));
}

// In a container, each run has the same process ids, and so the same names.
void keep_trace(const std::filesystem::path& trace, const std::filesystem::path& folder) {
  std::filesystem::path copy = folder / trace.filename();
  for (int number = 2; exists(copy); ++number)
    copy = folder / fmt::format("{}-{}.opmem", trace.stem().native(), number);
  copy_file(trace, copy);
}

// No setting mends a leak, or a host that is too small. Changes apply only to Python, and all but
// the allocator's only to training.
std::string tune_hint(const fit::Answer& answer, const FitArguments& arguments) {
  if (!answer.trial.has_run_out() || answer.overruled || answer.trial.result.is_native) return "";
  const fit::Trial& shown = answer.shown();
  const bool only_infers =
      answer.unlimited && !shown.result.has_optimizer && shown.result.steps == 0;
  if (only_infers && shown.allocated > answer.request.room()) return "";
  return fmt::format("\nTo search for settings that fit:\n  {}\n",
                     command_line("tune", arguments, answer.request.command));
}

int print_answer(const fit::Answer& answer, const FitArguments& arguments) {
  const sandbox::Effects& effects = answer.shown().effects;
  const std::filesystem::path kept = keep_files_in(arguments.folder.value_or(""), effects);
  const report::Width width = os::terminal_width();
  print_screen(answer_text(answer, width) + report::fit_lines(effects_text(effects, kept), width) +
                   tune_hint(answer, arguments),
               arguments);
  if (arguments.as_json) fmt::print("{}", answer_json(answer));
  if (arguments.folder) {
    for (const auto* const trace : all_traces(answer.shown()))
      keep_trace(trace->path, *arguments.folder);
  }
  return status_of(answer.trial.verdict);
}

int answer_or_throw(const FitArguments& arguments, const Command& program) {
  fit::TrialRequest request = request_of(arguments, program);
  std::optional<fit::Range> range;
  if (arguments.largest) range = range_of(*arguments.largest, program);
  request.sandbox = sandbox_options(arguments.sandbox);
  request.keeps_files = arguments.folder.has_value();
  if (arguments.folder) make_folder(*arguments.folder);
  const ProgressPrinter printer(range ? range->name : "", request);
  try {
    return print_answer(
        range ? fit::find_largest(request, *range, printer) : fit::check(request, printer),
        arguments);
  } catch (const supervisor::Interrupted& interrupted) {
    request.shared_folder.reset();  // No destructor runs after this.
    exit_like({128 + interrupted.signal, interrupted.signal});
  }
}

}  // namespace

int fit_command(const FitArguments& arguments, const Command& program) {
  return with_errors_kept(arguments, [&] { return answer_or_throw(arguments, program); });
}

}  // namespace opmem::cli
