#include <fmt/core.h>

#include <cstring>

#include "cli/commands/fit/fit_output.h"
#include "render/text/growth_text.h"
#include "render/text/summary.h"

namespace opmem::cli {
namespace {

using fit::Answer;
using fit::Trial;
using fit::Verdict;
using report::printable;

std::string fact(const char* label, const std::string& text) {
  return text.empty() ? "" : fmt::format("  {:<12} {}\n", label, text);
}

std::string card_words(const Answer& answer) {
  const std::int64_t ranks = answer.shown().result.ranks;
  const std::string card = fmt::format("a virtual {}", answer.request.machine.card->key);
  return ranks > 1 ? fmt::format("{}, as rank 0 of {}", card, ranks) : card;
}

std::string headline(const Answer& answer) {
  const Trial& trial = answer.trial;
  const std::int64_t room = answer.request.room();
  const bool grows = answer.outlook.growth.has_value();
  const std::string subject =
      answer.search ? fmt::format("{}={}", answer.search->range.name, answer.search->value) : "it";
  if (trial.cause) {
    const std::string cause = cause_text(*trial.cause);
    return fmt::format("Cannot tell whether {} fits: {}{}\n", subject, cause,
                       cause.ends_with('.') ? "" : ".");
  }
  const std::string who = answer.search ? subject : "It";
  if (trial.verdict == Verdict::kFits && grows) {
    return fmt::format("{} fits on {} for {} steps, but it keeps growing.\n", who,
                       card_words(answer), trial.result.steps);
  }
  if (trial.verdict == Verdict::kFits) {
    return fmt::format("{} fits on {}: it reserves {} of {}.\n", who, card_words(answer),
                       format_bytes(trial.reserved), format_bytes(room));
  }
  const Trial& shown = answer.shown();
  if (shown.allocated <= room && answer.unlimited) {
    return fmt::format("{} does not fit on {}: its tensors would, but it reserves {} of {}.\n", who,
                       card_words(answer), format_bytes(shown.reserved), format_bytes(room));
  }
  if (shown.allocated <= room)
    return fmt::format("{} does not fit on {}.\n", who, card_words(answer));
  return fmt::format("{} does not fit on {}: its tensors need {}{} of {}.\n", who,
                     card_words(answer), answer.unlimited && !grows ? "" : "at least ",
                     format_bytes(shown.allocated), format_bytes(room));
}

std::string search_words(const Answer& answer) {
  if (!answer.search || !answer.search->largest) return "";
  const auto& [range, value, largest] = *answer.search;
  const std::string found = fmt::format("{}={}", range.name, largest.value_or(0));
  if (!answer.trial.has_figures()) return found + " was the last to fit";
  const char* const proviso = answer.trial.is_lower_bound() ? "at most " : "";
  if (value == range.high) return fmt::format("{}{}, the end of the range", proviso, found);
  return fmt::format("{}{}, since {}={} runs out of memory", proviso, found, range.name, value + 1);
}

std::string failure_facts(const Trial& trial) {
  if (!trial.failure) return "";
  const OutOfMemoryReport& last = *trial.failure;
  if (trial.verdict != Verdict::kTooLarge) {
    return fact("recovered", fmt::format("torch did without {} in {}, which may be slower",
                                         format_bytes(last.requested), printable(last.op)));
  }
  const std::string when = trial.result.optimizers + trial.result.steps == 0
                               ? ""
                               : fmt::format("in step {}, ", trial.result.steps + 1);
  std::string text =
      fact("runs out", fmt::format("{}asking for {} at {}", when, format_bytes(last.requested),
                                   printable(last.line)));
  if (trial.result.stop == fit::Stop::kOutOfMemory && !trial.result.stopped_at.empty()) {
    text += fact("caught", printable(trial.result.stopped_at) +
                               " may catch that error and go on, which does not count as fitting");
  }
  return text;
}

std::string expandable_words(const Trial& trial) {
  const std::string with = "with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True it ";
  if (trial.verdict == Verdict::kTooLarge) return with + "does not fit either";
  if (trial.cause) return with + "may fit, but " + cause_text(*trial.cause);
  return with + "fits, and reserves " + format_bytes(trial.reserved);
}

// The smallest few, as the JSON has them all.
std::string card_list(std::vector<std::string> keys) {
  constexpr std::size_t kListed = 4;
  const std::size_t more = keys.size() > kListed + 1 ? keys.size() - kListed : 0;
  keys.resize(keys.size() - more);
  return report::join(keys, ", ") + (more == 0 ? "" : fmt::format(" and {} larger cards", more));
}

std::string other_cards_words(const fit::OtherCards& cards) {
  std::vector<std::string> parts;
  if (!cards.would_fit.empty()) parts.push_back("it would fit on " + card_list(cards.would_fit));
  if (!cards.might_fit.empty()) parts.push_back("it might on " + card_list(cards.might_fit));
  return parts.empty() ? "no known card is large enough" : report::join(parts, "; ");
}

std::string trend_words(const fit::Trend& trend) {
  return fmt::format("by {} a step. {}", format_bytes(trend.bytes_per_step),
                     trend.full_by_step ? fmt::format("At that rate the card is full by step {}",
                                                      *trend.full_by_step)
                                        : "A larger card would only fill later");
}

std::string extent_facts(const Trial& trial) {
  const std::string steps =
      fmt::format("{} step{}", trial.result.steps, trial.result.steps == 1 ? "" : "s");
  if (trial.result.stop == fit::Stop::kNone)
    return fact("ran", trial.result.steps == 0 ? "to its end" : steps + ", to its end");
  std::string missed = "whatever follows, such as an evaluation or longer batches";
  if (trial.result.steps == 1) missed = "a step beside the optimizer's state, and " + missed;
  const std::string idle = printable(trial.result.idle_optimizer);
  return fact("ran", fmt::format("{}, as far as {}", steps, printable(trial.result.stopped_at))) +
         fact("not reached", missed) +
         fact("not reached", idle.empty() ? "" : "a step of the optimizer from " + idle);
}

std::string facts(const Answer& answer) {
  const fit::Outlook& outlook = answer.outlook;
  const Trial& shown = answer.shown();
  std::string text =
      fact("card",
           fmt::format("{}, less a margin of {} for the CUDA context and libraries",
                       format_bytes(answer.request.capacity), format_bytes(answer.request.margin)));
  const char* const bound = shown.verdict == Verdict::kFits ? "" : "at least ";
  text += fact("peak", fmt::format("{}{} allocated, {} reserved{}", bound,
                                   format_bytes(shown.allocated), format_bytes(shown.reserved),
                                   answer.unlimited ? ", when run with no limit" : ""));
  if (outlook.thin_margin) {
    text +=
        fact("close",
             fmt::format("it leaves {} for the margin, and real cards have taken up to {}",
                         format_bytes(*outlook.thin_margin), format_bytes(fit::kLargestMargin)));
  }
  text += failure_facts(answer.trial);
  if (answer.expandable) text += fact("allocator", expandable_words(*answer.expandable));
  if (outlook.growth) text += fact("growing", trend_words(*outlook.growth));
  if (outlook.other_cards) text += fact("other cards", other_cards_words(*outlook.other_cards));
  if (shown.has_figures()) text += extent_facts(shown);
  if (outlook.rise) text += fact("rising", "the peak rises " + trend_words(*outlook.rise));
  if (const auto& spread = outlook.spread) {
    text +=
        fact("varies",
             fmt::format("steps {} to {} peaked between {} and {}: a larger batch would need more",
                         spread->first_step, spread->last_step, format_bytes(spread->low),
                         format_bytes(spread->high)));
  }
  return text;
}

std::string holders_text(const Answer& answer, report::Width width) {
  const Trial& shown = answer.shown();
  if (answer.outlook.budget) {
    return '\n' + report::summary(shown.report(), {.device = shown.device,
                                                   .budget = answer.outlook.budget,
                                                   .has_notes = false,
                                                   .width = width});
  }
  if (shown.verdict == Verdict::kTooLarge && shown.failure) return '\n' + shown.failure->text;
  if (!answer.outlook.growth) return "";
  return '\n' + report::growth_text(answer.outlook.leaks, width);
}

}  // namespace

std::string cause_text(const fit::Cause& cause) {
  using enum fit::Cause::Kind;
  switch (cause.kind) {
    case kSignal:
      return fmt::format("the command was killed by signal {} ({})", cause.number,
                         strsignal(static_cast<int>(cause.number)));
    case kException:
      return fmt::format("the program died of {}, as shown above", printable(cause.detail));
    case kExitStatus:
      return fmt::format("the command exited with status {}", cause.number);
    case kNoPython:
      return "the command ran no Python that opmem could join, as with -I, -E or -S";
    case kCardUnused:
      return "the program never used the GPU. fit sees what PyTorch puts on a CUDA device";
    case kOwnMemoryError:
      return "the program raised an out-of-memory error of its own";
    case kSharedCard:
      return fmt::format("{} processes share the card. Each fits, but their peaks add up to {}",
                         cause.number, format_bytes(cause.bytes));
    default:
      return printable(cause.detail);
  }
}

std::vector<Guess> guesses_of(const fit::Trial& trial) {
  std::vector<Guess> guesses;
  for (const fit::TraceFile& trace : trial.traces) add_guesses(trace.report, guesses);
  return guesses;
}

std::string answer_text(const Answer& answer, report::Width width) {
  const bool has_facts = !answer.trial.cause || answer.shown().has_figures();
  return report::fit_lines('\n' + headline(answer) + fact("largest", search_words(answer)) +
                               (has_facts ? facts(answer) : "") +
                               guesses_text(guesses_of(answer.shown())),
                           width) +
         holders_text(answer, width);
}

}  // namespace opmem::cli
