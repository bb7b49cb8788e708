#include <fmt/core.h>

#include <sstream>

#include "cli/commands/fit/fit_output.h"
#include "render/text/growth_text.h"
#include "render/text/summary.h"
#include "serving_text.h"
#include "values_text.h"

namespace opmem::cli {
namespace {

using fit::Answer;
using fit::Trial;
using fit::Verdict;
using report::printable;

std::string card_words(const Answer& answer) {
  const std::int64_t ranks = answer.shown().result.ranks;
  const std::string card = fmt::format("a virtual {}", answer.request.machine.card->key);
  return ranks > 1
             ? fmt::format("{}, as rank {} of {}", card, answer.shown().result.group_rank, ranks)
             : card;
}

std::string search_words(const Answer& answer) {
  if (!answer.search || !answer.search->largest) return "";
  const auto& [range, value, largest, may_next_fit] = *answer.search;
  const std::string found = fmt::format("{}={}", range.name, largest.value_or(0));
  if (!answer.trial.has_figures()) return found + " was the last to fit";
  const char* const proviso = answer.trial.is_lower_bound() ? "at most " : "";
  if (value == range.high) return fmt::format("{}{}, the end of the range", proviso, found);
  return fmt::format("{}{}, since {}={} {} out of memory", proviso, found, range.name, value + 1,
                     may_next_fit ? "may run" : "runs");
}

std::string failure_facts(const Trial& trial) {
  if (!trial.failure) return "";
  const OutOfMemoryReport& last = *trial.failure;
  if (!trial.has_run_out() && !trial.result.retried_at.empty()) {
    return fact("recovered",
                fmt::format("the program ran out of memory, tried again at {}, and then went on. "
                            "The peak includes the tries that failed",
                            printable(trial.result.retried_at)));
  }
  if (!trial.has_run_out() && trial.result.is_native) {
    return fact("recovered",
                fmt::format("a request for {} failed, and a later one as large did not",
                            format_bytes(last.requested)));
  }
  if (!trial.has_run_out()) {
    return fact("recovered", fmt::format("torch did without {} in {}, which may be slower",
                                         format_bytes(last.requested), printable(last.op)));
  }
  const std::string when =
      (trial.stages.empty() ? "" : fmt::format("on rank {}, ", trial.result.rank)) +
      phase_words(trial.result);
  std::string text =
      fact("runs out",
           fmt::format("{}asking for {} {}", when, format_bytes(last.requested),
                       last.line.empty() ? "from CUDA directly" : "at " + printable(last.line)));
  if (trial.result.stop == fit::Stop::kOutOfMemory && !trial.result.stopped_at.empty()) {
    text += fact("caught", printable(trial.result.stopped_at) +
                               " may catch that error and go on, but no steady steps follow a "
                               "retry, and skipped work does not count as fitting");
  }
  return text;
}

std::string expandable_words(const Trial& trial, const fit::TrialRequest& request) {
  const std::string with = "with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True it ";
  if (trial.verdict == Verdict::kTooLarge) return with + "does not fit either";
  if (trial.cause) return with + "may fit, but " + cause_text(*trial.cause);
  const bool is_tight =
      request.high_margin &&
      trial.reserved > request.capacity - request.high_margin->bytes(request.communicators);
  return with + "fits, and reserves " + format_bytes(trial.reserved) +
         (is_tight ? ", which leaves less than the high margin" : "");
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

std::string growth_fact(const fit::Trend& trend) {
  std::string text = fmt::format("{}by {} a step. ", trend.is_of_peaks ? "the peak rises " : "",
                                 format_bytes(trend.bytes_per_step));
  if (trend.full_by_step && trend.last_step && !trend.fills_card()) {
    text += fmt::format("It ends at step {}, and the card has room until step {}", *trend.last_step,
                        *trend.full_by_step - 1);
  } else if (!trend.full_by_step) {
    text += trend.last_step ? fmt::format("Nothing stops that before step {}", *trend.last_step)
                            : "A larger card would only fill later";
  } else {
    text += fmt::format("At that rate the card is full by step {}. ", *trend.full_by_step);
    text += trend.last_step ? fmt::format("Nothing stops that before step {}", *trend.last_step)
                            : fmt::format("The job's length is unknown, and is taken as {} steps",
                                          trend.assumed_steps);
  }
  return fact(trend.is_of_peaks ? "rising" : "growing", text);
}

std::string card_facts(const Answer& answer) {
  const fit::TrialRequest& request = answer.request;
  const std::int64_t count = request.high_margin ? request.communicators : 0;
  std::string card =
      fmt::format("{}, less a margin of {} for the CUDA context and {}",
                  format_bytes(request.capacity), format_bytes(request.margin.bytes(count)),
                  count == 0   ? "libraries"
                  : count == 1 ? "NCCL"
                               : fmt::format("{} NCCL communicators", count));
  std::string high;
  if (request.high_margin) {
    high = fmt::format("that is the usual figure. The high one is {}",
                       format_bytes(request.high_margin->bytes(count)));
  }
  if (answer.fits_high_margin)
    high += *answer.fits_high_margin ? ", and it fits with that too"
                                     : ", and it does not fit with that";
  if (answer.fits_high_margin.value_or(false) && request.high_margin &&
      answer.shown().reserved > request.capacity - request.high_margin->bytes(count) &&
      !answer.shown().result.serving)
    high += ", as PyTorch then caches less";
  const std::string& version = answer.shown().result.torch_version;
  const auto& serving = answer.shown().result.serving;
  const std::string engine = serving ? fmt::format("vLLM {} with ", serving->version) : "";
  return fact("holds for", version.empty() ? "" : printable(engine + "torch " + version)) +
         fact("card", card) + fact("margin", high);
}

std::string changes_fact(const Answer& answer) {
  std::vector<std::string> names;
  for (const fit::ChangeResult& each : change_results(answer.request, answer.shown()))
    names.push_back(to_string(each.change) + (each.is_applied ? "" : " (not reached)"));
  std::string text = report::join(names, ", ");
  if (!answer.shown().result.job.keeps_global_batch)
    text += ". The batch could not be divided among the cards, so the global batch may differ";
  return fact("with", text);
}

std::string facts(const Answer& answer) {
  const fit::Outlook& outlook = answer.outlook;
  const Trial& shown = answer.shown();
  std::string text = changes_fact(answer) + card_facts(answer);
  const char* const bound = shown.verdict == Verdict::kFits ? "" : "at least ";
  if (shown.result.serving) text += serving_facts(answer, *shown.result.serving);
  text += fact("peak", fmt::format("{}{} allocated, {} reserved{}", bound,
                                   format_bytes(shown.allocated), format_bytes(shown.reserved),
                                   answer.unlimited ? ", when run with no limit" : ""));
  for (const auto& [label, words] : value_facts(answer)) text += fact(label, words);
  text += failure_facts(answer.trial);
  if (answer.expandable)
    text += fact("allocator", expandable_words(*answer.expandable, answer.request));
  if (outlook.growth) text += growth_fact(*outlook.growth);
  if (outlook.other_cards) text += fact("other cards", other_cards_words(*outlook.other_cards));
  if (shown.has_figures()) text += reach_facts(answer.request, shown);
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
  if (shown.result.serving) return "";  // It has served nothing, so its KV cache looks like waste.
  if (answer.outlook.budget) {
    return '\n' + report::summary(shown.report(), {.device = shown.device,
                                                   .budget = answer.outlook.budget,
                                                   .has_workers = shown.result.is_forked,
                                                   .has_notes = false,
                                                   .width = width});
  }
  const bool is_nearly_full = answer.trial.verdict == Verdict::kFits &&
                              shown.reserved > answer.request.room_of(shown.result) / 10 * 9;
  std::string causes = shown.has_figures() || shown.failure
                           ? report::waste_text(shown.report(), shown.device, is_nearly_full, width)
                           : "";
  if (!causes.empty()) causes.insert(0, "\n");
  if (shown.has_run_out() && shown.failure) return '\n' + shown.failure->text + causes;
  const auto& growth = answer.outlook.growth;
  if (!growth || growth->holders.devices.empty()) return causes;
  return '\n' + report::growth_text(growth->holders, width) + causes;
}

}  // namespace

std::string phase_words(const fit::ProcessResult& result) {
  const std::int64_t step = result.steps + result.skipped_steps();
  if (!result.draws.empty() && result.visits.empty()) return "after an extreme random draw, ";
  if (!result.visits.empty())
    return fmt::format("in a later step, near {}, ", visits_words(result.visits));
  const std::string after = step == 0 ? "" : fmt::format(" after step {}", step);
  switch (result.failed_in) {
    case fit::Phase::kLargestBatch:
      return "in its largest batch, ";
    case fit::Phase::kEvaluation:
      return fmt::format("in an evaluation{}, ", after);
    case fit::Phase::kSave:
      return fmt::format("in a save{}, ", after);
    case fit::Phase::kNoGrad:
      return fmt::format("in an evaluation or other code with no gradients{}, ", after);
    default:
      return result.has_optimizer || step != 0 ? fmt::format("in step {}, ", step + 1) : "";
  }
}

// How the virtual machine differs from the real one, where that may be the cause.
std::string exception_hint(const Answer& answer) {
  const Trial& trial = answer.trial;
  if (trial.result.wanted_more_cards)
    return fmt::format(" If it needs more cards, give their number, as in --gpu {}:8.",
                       answer.request.machine.card->key);
  const bool was_alone = trial.result.ranks > 1 && trial.stages.empty();
  return was_alone ? " Only one rank ran, so it may lack another's file or message. If it merges "
                     "the ranks' results, leave that out for this check."
                   : "";
}

std::string headline(const Answer& answer) {
  const Trial& trial = answer.trial;
  const std::int64_t room = answer.request.room();
  const bool grows = answer.outlook.growth && !answer.shown().is_complete();
  const std::string subject =
      answer.search ? fmt::format("{}={}", answer.search->range.name, answer.search->value) : "it";
  if (trial.cause) {
    const std::string cause = cause_text(*trial.cause);
    return fmt::format(
        "Cannot tell whether {} fits: {}{}{}", subject, cause, cause.ends_with('.') ? "" : ".",
        trial.cause->kind == fit::Cause::Kind::kException ? exception_hint(answer) : "");
  }
  const std::string who = answer.search ? subject : "It";
  if (const auto& serving = answer.shown().result.serving; serving && !answer.overruled) {
    return fmt::format("{} {} on {}{}: {}.", who,
                       trial.verdict == Verdict::kFits ? "fits" : "does not fit",
                       card_words(answer),
                       answer.fits_high_margin == false ? ", but only with the usual margin" : "",
                       serving_words(answer, *serving));
  }
  if (trial.verdict == Verdict::kFits) {
    return fmt::format("{} fits on {}{}{}: it reserves {} of {}.", who, card_words(answer),
                       reach_words(trial),
                       answer.fits_high_margin == false ? ", but only with the usual margin" : "",
                       format_bytes(trial.reserved), format_bytes(room));
  }
  if (trial.filling) {
    return fmt::format("{} does not fit on {}: it keeps growing, and fills the card by step {}.",
                       who, card_words(answer), trial.filling->full_by_step.value_or(0));
  }
  if (answer.overruled)
    return fmt::format("{} does not fit: {}.", who, host_need_text(answer.host));
  const Trial& shown = answer.shown();
  if (shown.allocated <= room && shown.outside != 0 && answer.unlimited) {
    return fmt::format("{} does not fit on {}: it reserves {} of {}.", who, card_words(answer),
                       format_bytes(shown.reserved), format_bytes(room));
  }
  if (shown.allocated <= room && answer.unlimited && !grows) {
    return fmt::format("{} does not fit on {}: its tensors would, but it reserves {} of {}.", who,
                       card_words(answer), format_bytes(shown.reserved), format_bytes(room));
  }
  if (shown.allocated <= room)
    return fmt::format("{} does not fit on {}.", who, card_words(answer));
  return fmt::format("{} does not fit on {}: {} {}{} of {}.", who, card_words(answer),
                     shown.result.is_native ? "it needs" : "its tensors need",
                     answer.unlimited && !grows ? "" : "at least ", format_bytes(shown.allocated),
                     format_bytes(room));
}

std::string fact(const char* label, const std::string& text) {
  return text.empty() ? "" : fmt::format("  {:<12} {}\n", label, text);
}

std::string edits_text(const std::vector<fit::ChangeResult>& changes, report::Width width) {
  std::string text;
  for (const fit::ChangeResult& each : changes) {
    if (!each.is_applied) continue;
    text += fmt::format("\nFor {}:\n", to_string(each.change));
    std::istringstream lines(each.edit);
    for (std::string line; std::getline(lines, line);) {
      const std::string indented = "  " + printable(line) + '\n';
      text += line.starts_with(' ') ? indented : report::fit_lines(indented, width);
    }
  }
  return text;
}

std::string answer_text(const Answer& answer, report::Width width) {
  const bool has_facts = !answer.trial.cause || answer.shown().has_figures();
  return report::fit_lines('\n' + headline(answer) + range_sentence(answer) + '\n' +
                               fact("largest", search_words(answer)) +
                               (has_facts ? facts(answer) : "") +
                               guesses_text(guesses_of(answer.shown())),
                           width) +
         (has_facts ? edits_text(change_results(answer.request, answer.shown()), width) : "") +
         holders_text(answer, width);
}

}  // namespace opmem::cli
