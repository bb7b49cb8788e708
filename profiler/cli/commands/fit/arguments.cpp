#include "cli/commands/fit/arguments.h"

#include <fmt/core.h>
#include <opmem/detail/secrets.h>
#include <opmem/detail/size.h>

#include <algorithm>
#include <charconv>
#include <fstream>

#include "cli/commands/commands.h"
#include "fit/card_names.h"
#include "strings/strings.h"

namespace opmem::cli {
namespace {

constexpr std::int64_t kMaxCapacity = std::int64_t{4} << 40;
constexpr std::int64_t kMaxRanks = 1 << 17;
constexpr std::int64_t kMaxSteps = 1'000'000'000;
// With the epochs that follow a cut, and the report, a job that repeats itself takes about 20 s.
constexpr double kSeconds = 16;
constexpr double kPatience = 120;
constexpr int kCardsInNode = 8;

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-+=/.,:@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + '\'';
}

}  // namespace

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

fit::TrialRequest request_of(const FitArguments& arguments, const fit::Command& program) {
  fit::TrialRequest request{program, fit::machine_named(arguments.gpu, "--gpu")};
  request.capacity = arguments.memory ? detail::parse_size(*arguments.memory, "--memory")
                                      : static_cast<std::int64_t>(request.machine.card->bytes);
  if (request.capacity > kMaxCapacity) throw std::invalid_argument("--memory is at most 4 TiB");
  if (arguments.host_memory)
    request.host_memory = detail::parse_size(*arguments.host_memory, "--host-memory");
  if (arguments.steps) request.steps = whole_number(*arguments.steps, "--steps", 1, kMaxSteps);
  request.seconds = arguments.seconds.value_or(kSeconds);
  request.patience = kPatience;
  if (arguments.ranks) request.ranks = whole_number(*arguments.ranks, "--ranks", 1, kMaxRanks);
  request.communicators = request.ranks > 1 ? 1 : 0;
  if (arguments.margin) {
    request.margin = {.context = detail::parse_size(*arguments.margin, "--margin")};
  } else {
    request.margin = fit::usual_margin(*request.machine.card);
    request.high_margin = fit::high_margin(*request.machine.card);
  }
  if (request.room() <= 0) {
    throw std::invalid_argument(fmt::format(
        "a margin of {} leaves nothing of the card's {}: give a smaller --margin",
        format_bytes(request.capacity - request.room()), format_bytes(request.capacity)));
  }
  if (request.ranks != 0 && arguments.gpu.find(':') == std::string::npos) {
    int& cards = request.machine.count;  // Of equal nodes, as large as can be.
    for (cards = kCardsInNode; request.ranks % cards != 0;) --cards;
  }
  request.measures_all = arguments.measures_all;
  request.shared_folder = std::make_shared<sandbox::ScratchFolder>();
  request.keeps_stdout = arguments.as_json;
  if (arguments.changes.empty()) return request;
  return fit::with_changes(request, fit::parse_changes(report::join(arguments.changes, ",")));
}

std::string command_line(const std::string& subcommand, const FitArguments& arguments,
                         const fit::Command& program) {
  std::string line = fmt::format("opmem {} --gpu {}", subcommand, shell_word(arguments.gpu));
  for (const auto& [flag, value] : {std::pair("--memory", arguments.memory),
                                    {"--margin", arguments.margin},
                                    {"--host-memory", arguments.host_memory},
                                    {"--ranks", arguments.ranks}}) {
    if (value) line += fmt::format(" {} {}", flag, shell_word(*value));
  }
  if (arguments.measures_all) line += " --all-samples";
  if (arguments.sandbox.allows_network) line += " --allow-network";
  if (arguments.sandbox.is_off) line += " --no-sandbox";
  std::string words;
  for (const std::string& word : program) words += ' ' + shell_word(word);
  // Screens are pasted into logs and reports, and a script given inline can fill one.
  const bool is_shown = detail::redacted_command(program) == report::join(program, " ") &&
                        report::printable(words) == words;
  return report::printable(line) + " --" + (is_shown ? words : " COMMAND");
}

void print_screen(const std::string& screen, const FitArguments& arguments) {
  if (arguments.screen_file) {
    std::ofstream(*arguments.screen_file) << screen;
  } else {
    fmt::print(arguments.as_json ? stderr : stdout, "{}", screen);
  }
}

int with_errors_kept(const FitArguments& arguments, const std::function<int()>& command) {
  try {
    return command();
  } catch (const sandbox::Unavailable& error) {
    if (arguments.screen_file) print_screen(unavailable_text(error), arguments);
    throw;
  } catch (const std::exception& error) {
    if (arguments.screen_file) print_screen(error.what(), arguments);
    throw;
  }
}

int status_of(fit::Verdict verdict) {
  if (verdict == fit::Verdict::kInconclusive) return kFailure;
  return verdict == fit::Verdict::kFits ? 0 : kOverLimit;
}

}  // namespace opmem::cli
