#include <fmt/core.h>

#include <algorithm>

#include "fit_answer.h"
#include "report/summary.h"
#include "report/trend.h"
#include "virtual_gpu.h"

namespace opmem::cli {
namespace {

// The most that was seen outside torch's allocator: docs/fit.md has the sources.
constexpr std::int64_t kLargestMargin = std::int64_t{3564} << 20;

// As in _virtual_gpu/steps.py. Less than this is such as a list of losses.
constexpr std::int64_t kLeastGrowth = 64 << 10;

// What grows on the card, if the program was stopped with steps still to take.
struct CardGrowth {
  std::int64_t bytes_per_step = 0;
  report::Leaks leaks = {};
};

CardGrowth card_growth(const Trial& trial) {
  if (trial.reason != "steps" || !trial.is_complete()) return {};
  const report::Leaks all = report::leaks(trial.traces.front().report);
  for (const report::DeviceLeaks& each : all.devices) {
    if (each.device != trial.device || !each.has_steps || each.bytes_per_step < kLeastGrowth)
      continue;
    CardGrowth growth{each.bytes_per_step};
    growth.leaks.steps = all.steps;
    growth.leaks.has_retainers = all.has_retainers;
    growth.leaks.devices = {each};
    return growth;
  }
  return {};
}

std::string fact(const char* label, const std::string& text) {
  return text.empty() ? "" : fmt::format("  {:<12} {}\n", label, text);
}

std::string card_words(const FitAnswer& answer) {
  const std::int64_t ranks = answer.shown().number("ranks");
  const std::string card = fmt::format("a virtual {}", answer.setting.machine.card->key);
  return ranks > 1 ? fmt::format("{}, as rank 0 of {}", card, ranks) : card;
}

std::string headline(const FitAnswer& answer, bool grows) {
  const Trial& trial = answer.trial;
  const std::int64_t room = answer.setting.room();
  const std::string subject =
      answer.search ? fmt::format("{}={}", answer.search->name, answer.search->value) : "it";
  if (trial.verdict == Verdict::kUnknown) {
    return fmt::format("Cannot tell whether {} fits: {}{}\n", subject, trial.cause,
                       trial.cause.ends_with('.') ? "" : ".");
  }
  const std::string who = answer.search ? subject : "It";
  if (trial.verdict == Verdict::kFits && grows) {
    return fmt::format("{} fits on {} for {} steps, but it keeps growing.\n", who,
                       card_words(answer), trial.steps);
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

std::string search_words(const FitAnswer& answer) {
  if (!answer.search || !answer.search->largest) return "";
  const auto& [name, high, value, largest] = *answer.search;
  const std::string found = fmt::format("{}={}", name, largest.value_or(0));
  if (!answer.trial.is_complete()) return found + " was the last to fit";
  const char* const proviso = answer.trial.lacks_bytes ? "at most " : "";
  if (value == high) return fmt::format("{}{}, the end of the range", proviso, found);
  return fmt::format("{}{}, since {}={} runs out of memory", proviso, found, name, value + 1);
}

std::string closeness(const FitAnswer& answer) {
  const FitSetting& setting = answer.setting;
  const std::int64_t most = setting.capacity - answer.trial.reserved;
  if (answer.trial.verdict != Verdict::kFits || most >= kLargestMargin) return "";
  return fmt::format("it leaves {} for the margin, and real cards have taken up to {}",
                     format_bytes(most), format_bytes(kLargestMargin));
}

std::string failure_facts(const FitAnswer& answer) {
  const Trial& trial = answer.trial;
  const std::vector<OutOfMemoryReport> failures = trial.traces.front().report.out_of_memory();
  if (failures.empty()) return "";
  const OutOfMemoryReport& last = failures.back();
  if (trial.verdict != Verdict::kTooLarge) {
    return fact("recovered", fmt::format("torch did without {} in {}, which may be slower",
                                         format_bytes(last.requested), report::printable(last.op)));
  }
  const std::string when = trial.number("optimizers") + trial.steps == 0
                               ? ""
                               : fmt::format("in step {}, ", trial.steps + 1);
  const bool has_handler = trial.reason == "memory" && !trial.message.empty();
  return fact("runs out", fmt::format("{}asking for {} at {}", when, format_bytes(last.requested),
                                      report::printable(last.line))) +
         fact("caught", has_handler ? trial.message +
                                          " may catch that error and go on, which "
                                          "does not count as fitting"
                                    : "");
}

std::string expandable_words(const FitAnswer& answer) {
  if (!answer.expandable) return "";
  const Trial& trial = *answer.expandable;
  const std::string with = "with PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True it ";
  if (trial.verdict == Verdict::kTooLarge) return with + "does not fit either";
  if (trial.verdict == Verdict::kUnknown) return with + "may fit, but " + trial.cause;
  return with + "fits, and reserves " + format_bytes(trial.reserved);
}

// Another card has other workspaces and kernels, so this is no verdict.
std::string other_cards(const FitAnswer& answer) {
  if (!answer.unlimited || answer.unlimited->lacks_bytes) return "";
  std::vector<virtual_gpu::Card> cards(virtual_gpu::kCards.begin(), virtual_gpu::kCards.end());
  std::sort(cards.begin(), cards.end(), [](auto& a, auto& b) { return a.bytes < b.bytes; });
  std::vector<std::string> roomy;
  std::vector<std::string> tight;
  for (const virtual_gpu::Card& card : cards) {
    const std::int64_t room = static_cast<std::int64_t>(card.bytes) - answer.setting.margin;
    if (room <= answer.setting.room() || room < answer.unlimited->allocated) continue;
    // Before Ampere there is no flash attention, so a run on a later card says little of it.
    const bool lacks_kernels =
        card.architecture.major < 8 && answer.setting.machine.card->architecture.major >= 8;
    const bool is_roomy = room >= answer.unlimited->reserved && !lacks_kernels;
    (is_roomy ? roomy : tight).emplace_back(card.key);
  }
  std::vector<std::string> parts;
  if (!roomy.empty()) parts.push_back("it would fit on " + report::join(roomy, ", "));
  if (!tight.empty()) parts.push_back("it might on " + report::join(tight, ", "));
  return parts.empty() ? "no known card is large enough" : report::join(parts, "; ");
}

std::string when_full(const Trial& trial, std::int64_t room, std::int64_t gain) {
  return fmt::format("At that rate the card is full by step {}",
                     trial.steps + 1 + (room - trial.allocated) / gain);
}

std::string growth_words(const FitAnswer& answer, std::int64_t gain) {
  const bool has_room = answer.shown().allocated <= answer.setting.room();
  return fmt::format("by {} a step. {}", format_bytes(gain),
                     has_room ? when_full(answer.shown(), answer.setting.room(), gain)
                              : "A larger card would only fill later");
}

// Batches of random lengths differ from step to step too, so only a trend is carried forward.
std::string peaks_fact(const Trial& trial, std::int64_t room) {
  constexpr std::int64_t kMostSteps = 8;  // Each takes a pass over the trace.
  if (trial.reason != "steps" || trial.steps < 3 || trial.number("optimizers") > 1) return "";
  std::vector<std::int64_t> steps;
  std::vector<std::int64_t> peaks;
  try {
    // The first step lacks the optimizer's state.
    for (auto step = std::max<std::int64_t>(trial.steps - kMostSteps + 1, 2); step <= trial.steps;
         ++step) {
      steps.push_back(step);
      peaks.push_back(trial.traces.front().report.peak(trial.device, {.step = step}).bytes);
    }
  } catch (const std::exception&) {
    return "";  // The trace no longer holds those steps.
  }
  const std::int64_t least = std::max<std::int64_t>(trial.allocated / 1000, 1 << 20);
  if (const std::int64_t gain = report::rate_of_site(steps, peaks, {}); gain >= least) {
    return fact("rising", fmt::format("the peak rises by {} a step. {}", format_bytes(gain),
                                      when_full(trial, room, gain)));
  }
  const auto [low, high] = std::minmax_element(peaks.begin(), peaks.end());
  if (*high - *low < least) return "";
  return fact("varies",
              fmt::format("steps {} to {} peaked between {} and {}: a larger batch would need more",
                          steps.front(), steps.back(), format_bytes(*low), format_bytes(*high)));
}

std::string extent_facts(const Trial& trial) {
  const std::string steps = fmt::format("{} step{}", trial.steps, trial.steps == 1 ? "" : "s");
  if (trial.reason.empty())
    return fact("ran", trial.steps == 0 ? "to its end" : steps + ", to its end");
  std::string missed = trial.steps == 0
                           ? "whatever follows"
                           : "whatever follows, such as an evaluation or longer batches";
  if (trial.steps == 1) missed = "a step beside the optimizer's state, and " + missed;
  const std::string unstepped = report::printable(trial.note("unstepped"));
  return fact("ran",
              fmt::format("{}as far as {}", trial.steps == 0 ? "" : steps + ", ", trial.message)) +
         fact("not reached", missed) +
         fact("not reached", unstepped.empty() ? "" : "a step of the optimizer from " + unstepped);
}

std::string holders_text(const FitAnswer& answer, report::Width width) {
  const Trial& shown = answer.shown();
  const Report& report = shown.traces.front().report;
  if (!shown.is_complete()) return '\n' + report.out_of_memory().back().text;
  // Fixes predict allocated bytes, so a twentieth is left for fragments, or what this run wasted.
  const std::int64_t room = answer.setting.room();
  const double share = shown.allocated > room - room / 20
                           ? 0.95
                           : static_cast<double>(shown.allocated) / shown.reserved;
  const auto budget = static_cast<std::int64_t>(share * room);
  return '\n' + report::summary(
                    report,
                    {.device = shown.device, .budget = budget, .has_notes = false, .width = width});
}

}  // namespace

std::string answer_text(const FitAnswer& answer, report::Width width) {
  const FitSetting& setting = answer.setting;
  const Trial& shown = answer.shown();
  const Verdict verdict = answer.trial.verdict;
  const CardGrowth growth = card_growth(shown);
  const bool grows = growth.bytes_per_step != 0;
  std::string text = '\n' + headline(answer, grows) + fact("largest", search_words(answer));
  if (verdict == Verdict::kUnknown && !shown.is_complete())
    return report::fit_lines(text + guesses_text(shown.traces), width);

  text += fact("card", fmt::format("{}, less a margin of {} for the CUDA context and libraries",
                                   format_bytes(setting.capacity), format_bytes(setting.margin)));
  const char* const bound = shown.verdict == Verdict::kFits ? "" : "at least ";
  text += fact("peak", fmt::format("{}{} allocated, {} reserved{}", bound,
                                   format_bytes(shown.allocated), format_bytes(shown.reserved),
                                   answer.unlimited ? ", when run with no limit" : ""));
  text += fact("close", closeness(answer)) + failure_facts(answer) +
          fact("allocator", expandable_words(answer));
  text += grows ? fact("growing", growth_words(answer, growth.bytes_per_step))
                : fact("other cards", other_cards(answer));
  if (shown.is_complete()) text += extent_facts(shown);
  if (verdict == Verdict::kFits && !grows) text += peaks_fact(shown, setting.room());
  text = report::fit_lines(text + guesses_text(shown.traces), width);
  if (verdict == Verdict::kTooLarge) return text + holders_text(answer, width);
  if (!grows) return text;
  return text + '\n' + report::growth_text(report::growth_findings(growth.leaks).front(), width);
}

}  // namespace opmem::cli
