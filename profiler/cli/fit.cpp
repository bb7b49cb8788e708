#include "fit.h"

#include <fmt/core.h>
#include <opmem/detail/size.h>

#include <algorithm>
#include <charconv>
#include <regex>

#include "commands.h"
#include "fit_answer.h"
#include "fit_keeper.h"
#include "fit_search.h"
#include "os/terminal.h"
#include "report/text.h"
#include "virtual_gpu.h"

namespace opmem::cli {
namespace {

using Command = std::vector<std::string>;

// The median of what four published out-of-memory messages show outside torch's allocator.
constexpr const char* kDefaultMargin = "1GiB";
constexpr std::int64_t kMaxCapacity = std::int64_t{4} << 40;
constexpr std::int64_t kMaxRanks = 1 << 17;
constexpr std::int64_t kMaxSteps = 1'000'000'000;
constexpr std::int64_t kStepsToSeeGrowth = 6;
constexpr std::int64_t kMaxSearched = 1'000'000'000'000;
constexpr int kCardsInNode = 8;

std::int64_t whole_number(const std::string& text, const char* option, std::int64_t least,
                          std::int64_t most) {
  std::int64_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *rest != '\0' || number < least || number > most) {
    throw std::invalid_argument(fmt::format("{} takes a whole number from {} to {}, not '{}'",
                                            option, least, most, report::printable(text)));
  }
  return number;
}

FitSetting setting_of(const FitArguments& arguments) {
  FitSetting setting{machine_named(arguments.gpu, "--gpu")};
  setting.capacity = arguments.memory ? detail::parse_size(*arguments.memory, "--memory")
                                      : static_cast<std::int64_t>(setting.machine.card->bytes);
  if (setting.capacity > kMaxCapacity) throw std::invalid_argument("--memory is at most 4 TiB");
  setting.margin = detail::parse_size(arguments.margin.value_or(kDefaultMargin), "--margin");
  if (setting.room() <= 0) {
    throw std::invalid_argument(
        fmt::format("a margin of {} leaves nothing of the card's {}: give a smaller --margin",
                    format_bytes(setting.margin), format_bytes(setting.capacity)));
  }
  setting.steps = whole_number(arguments.steps.value_or("3"), "--steps", 1, kMaxSteps);
  setting.most_steps = arguments.steps ? setting.steps : kStepsToSeeGrowth;
  if (arguments.ranks) setting.ranks = whole_number(*arguments.ranks, "--ranks", 1, kMaxRanks);
  if (setting.ranks != 0 && arguments.gpu.find(':') == std::string::npos) {
    int& cards = setting.machine.count;  // Of equal nodes, as large as can be.
    for (cards = kCardsInNode; setting.ranks % cards != 0;) --cards;
  }
  setting.keeps_stdout = arguments.as_json;
  return setting;
}

struct Searched {
  std::string name;
  std::int64_t low;
  std::int64_t high;

  Command command_for(std::int64_t value, Command command) const {
    const std::regex mark("\\{" + name + "\\}");
    for (std::string& word : command) word = std::regex_replace(word, mark, std::to_string(value));
    return command;
  }
};

Searched searched_of(const std::string& text, const Command& program) {
  std::smatch parts;
  if (text.size() > 200 ||
      !std::regex_match(text, parts, std::regex(R"(([A-Za-z_][\w-]*)=(\d+)\.\.(\d+))"))) {
    throw std::invalid_argument(fmt::format(
        "--largest takes NAME=LOW..HIGH, as in B=1..512, not '{}'", report::clip(text, 200)));
  }
  const std::int64_t low = whole_number(parts[2], "--largest's LOW", 0, kMaxSearched);
  Searched searched{parts[1], low, whole_number(parts[3], "--largest's HIGH", low, kMaxSearched)};
  if (searched.command_for(low, program) == program) {
    throw std::invalid_argument(fmt::format(
        "--largest needs {{{0}}} in the command, as in: python train.py --batch {{{0}}}",
        searched.name));
  }
  return searched;
}

// Finds how much it needs, and whether the allocator is to blame.
void examine(FitAnswer& answer, const Command& command) {
  if (answer.trial.verdict != Verdict::kTooLarge) return;
  fmt::print(stderr, "\nopmem: it ran out of memory. Running it with no limit, to see its needs\n");
  Trial unlimited = run_trial(answer.setting, command, Variant::kUnlimited);
  if (unlimited.is_complete()) {
    answer.unlimited = std::move(unlimited);
  } else {
    fmt::print(stderr, "\nopmem: that run gave no figure: {}\n",
               unlimited.cause.empty() ? "it ran out of memory too" : unlimited.cause);
  }
  if (answer.shown().allocated > answer.setting.room() || is_expandable_set()) return;
  fmt::print(stderr, "\nopmem: its tensors may fit. Running it with expandable_segments\n");
  answer.expandable = run_trial(answer.setting, command, Variant::kExpandable);
}

FitAnswer answer_for(const FitSetting& setting, const Command& command) {
  FitAnswer answer{setting, run_trial(setting, command, Variant::kAsGiven)};
  examine(answer, command);
  return answer;
}

FitAnswer largest_for(const FitSetting& setting, const Command& program, const Searched& searched) {
  FitAnswer answer{setting, {}};
  FitAnswer::Search found{searched.name, searched.high};
  LargestSearch search(searched.low, searched.high, setting.room());
  int run = 0;
  while (const std::optional<std::int64_t> value = search.next()) {
    const std::string subject = fmt::format("{}={}", searched.name, *value);
    fmt::print(stderr, "opmem: run {}, with {}\n", ++run, subject);
    Trial trial = run_trial(setting, searched.command_for(*value, program), Variant::kAsGiven);
    const bool is_too_large = trial.verdict == Verdict::kTooLarge;
    const bool has_failed = !is_too_large && !trial.is_complete();
    if (is_too_large) {
      fmt::print(stderr, "\nopmem: {} does not fit\n", subject);
      search.does_not_fit(*value);
    } else if (!has_failed) {
      fmt::print(stderr, "\nopmem: {} reserves {} of {}\n", subject, format_bytes(trial.reserved),
                 format_bytes(setting.room()));
      search.fits(*value, trial.allocated, trial.reserved);
      found.largest = value;
    }
    if (is_too_large && found.largest) continue;
    answer.trial = std::move(trial);
    found.value = *value;
    if (has_failed) break;
  }
  examine(answer, searched.command_for(found.value, program));
  answer.search = std::move(found);
  return answer;
}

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

int print_answer(const FitAnswer& answer, const FitArguments& arguments) {
  const sandbox::Effects& effects = answer.shown().effects;
  const std::filesystem::path kept = keep_files_in(arguments.folder.value_or(""), effects);
  const report::Width width = os::terminal_width();
  fmt::print(arguments.as_json ? stderr : stdout, "{}{}", answer_text(answer, width),
             report::fit_lines(effects_text(effects, kept), width));
  if (arguments.as_json) fmt::print("{}", answer_json(answer));
  if (arguments.folder) {
    for (const Trace& trace : answer.shown().traces) keep_trace(trace.path, *arguments.folder);
  }
  if (answer.trial.verdict == Verdict::kUnknown) return kFailure;
  return answer.trial.verdict == Verdict::kFits ? 0 : kOverLimit;
}

}  // namespace

int fit(const FitArguments& arguments, const Command& program) {
  FitSetting setting = setting_of(arguments);
  std::optional<Searched> searched;
  if (arguments.largest) searched = searched_of(*arguments.largest, program);
  setting.sandbox = sandbox_options(arguments.sandbox);
  if (arguments.folder) make_folder(*arguments.folder);
  try {
    return print_answer(
        searched ? largest_for(setting, program, *searched) : answer_for(setting, program),
        arguments);
  } catch (const Interrupted& interrupted) {
    end_like({128 + interrupted.signal, interrupted.signal});
  }
}

}  // namespace opmem::cli
