#include "render/text/advice_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "render/text/fix_text.h"
#include "render/text/missing_evidence.h"

namespace opmem::report {
namespace {

std::string cost_cell(const PredictedFix& fix, const FixWords& words) {
  if (fix.keeps_results()) return words.cost;
  return words.cost.empty() ? "may change results" : words.cost + ", may change results";
}

// Where the costs leave no room for the changes, each cost goes with what to write.
std::string fix_table(const Advice& advice, std::span<const PredictedFix> fixes,
                      const std::string& title, std::size_t width) {
  constexpr std::size_t kNarrowestChange = 40;
  const bool has_bound =
      std::any_of(fixes.begin(), fixes.end(), std::mem_fn(&PredictedFix::is_bound));
  const std::size_t peak_width = advice.is_lower_bound() || has_bound ? 16 : 13;
  std::size_t change_width = display_width(title);
  std::size_t cost_width = 0;
  for (const PredictedFix& fix : fixes) {
    const FixWords row = fix_words(advice, fix);
    change_width = std::max(change_width, 2 + display_width(row.change));
    cost_width =
        std::max(cost_width, 2 + std::max<std::size_t>(display_width(cost_cell(fix, row)), 5));
  }
  const bool has_costs =
      std::min(change_width, kNarrowestChange) + peak_width + cost_width <= width;
  change_width = std::min(change_width, width - peak_width - (has_costs ? cost_width : 0));

  const auto lines = [&](std::size_t indent, const std::string& change, const std::string& peak,
                         const std::string& cost) {
    std::string text;
    for (const std::string& part : wrap(change, change_width - indent)) {
      const std::string line = std::string(indent, ' ') + part;
      text += !text.empty() ? line
                            : fmt::format("{}{:>{}}{}", padded(line, change_width), peak,
                                          peak_width, has_costs ? "  " + cost : "");
      text += '\n';
    }
    return text;
  };
  std::string text = lines(0, title, "peak", "costs");
  for (const PredictedFix& fix : fixes) {
    const FixWords row = fix_words(advice, fix);
    const char* sign = fix.range ? "~" : "";
    if (advice.is_lower_bound() || fix.is_bound) sign = ">= ";
    text += lines(2, row.change, fix.is_beyond_peak ? "" : sign + format_bytes(fix.peak),
                  cost_cell(fix, row));
    text += indented(row.how + (has_costs || row.cost.empty() ? "" : " It costs " + row.cost + '.'),
                     6, width);
  }
  return text;
}

std::vector<PredictedFix> causes_first(std::vector<PredictedFix> fixes) {
  std::stable_partition(fixes.begin(), fixes.end(), std::mem_fn(&PredictedFix::names_cause));
  return fixes;
}

bool falls_short(const Advice& advice) {
  return advice.budget && advice.search == Advice::Search::kDone && !advice.is_lower_bound() &&
         (advice.fixes.empty() ? advice.peak : advice.fixes.back().peak) > *advice.budget;
}

// Empty if the fixes speak for themselves.
std::string outcome_note(const Advice& advice) {
  using enum Advice::Search;
  switch (advice.search) {
    case kNotApplicable:
      return "";
    case kNotRecorded:
      return missing_evidence(advice.framework, advice.options);
    case kRunTooLong:
      return "the run is too long for advice: mark its steps with step(), or profile a few";
    case kPeakStepLost:
      return "the trace no longer holds the whole step of the peak, which advice needs: raise "
             "max_trace_bytes, or profile a few steps";
    case kTraceReused:
      return "the profile has overwritten this report's events: make a new report for advice";
    case kDone:
      break;
  }
  if (advice.is_lower_bound()) {
    return fmt::format(
        "the step {}, so {}{}",
        advice.last_step == Advice::LastStep::kKilled ? "did not finish" : "ran out of memory",
        advice.fixes.empty() ? "what the rest of it needs is unknown"
                             : "the rest of it may need more",
        advice.device.is_cuda() && !advice.is_of_trial
            ? ": `opmem fit` runs all of it on a virtual GPU"
            : "");
  }
  if (advice.budget && advice.peak <= *advice.budget)
    return fmt::format("the peak is within {} already", format_bytes(*advice.budget));
  if (advice.fixes.empty()) {
    const std::string missing = missing_evidence(advice.framework, advice.options);
    return missing.empty() ? "no change that opmem can predict lowers the peak by 1%" : missing;
  }
  if (!advice.budget) return "";
  if (const PredictedFix& last = advice.fixes.back(); last.peak <= *advice.budget) {
    return last.range && last.range->second > *advice.budget
               ? "cuDNN's workspace may take the peak over the budget: measure it after the change"
               : "";
  }
  return fmt::format("a budget of {} is out of reach: these changes get to {}",
                     format_bytes(*advice.budget), format_bytes(advice.fixes.back().peak));
}

}  // namespace

std::vector<std::string> advice_notes(const Advice& advice) {
  const auto any_has = [&](auto field) {
    return std::any_of(advice.fixes.begin(), advice.fixes.end(),
                       [&](const PredictedFix& fix) { return (fix.*field).has_value(); });
  };
  std::vector<std::string> notes = {outcome_note(advice)};
  const bool is_costly = falls_short(advice) || any_has(&PredictedFix::caveat);
  if (is_costly && advice.growth_left > advice.peak / 20) {
    notes.push_back(fmt::format("no change here stops the growth, of {} so far: mend that first",
                                format_bytes(advice.growth_left)));
  }
  if (advice.budget && any_has(&PredictedFix::caveat)) {
    const bool may_have_better = std::ranges::any_of(advice.others, [&](const PredictedFix& fix) {
      return fix.is_bound && fix.keeps_results() && fix.peak <= *advice.budget;
    });
    notes.push_back(fmt::format("this plan may change the results: {}",
                                may_have_better ? "first try a fix that keeps them, and run again"
                                                : "the fixes that keep them are not enough"));
  }
  if (!advice.device.is_cpu() && !advice.has_time_estimate &&
      any_has(&PredictedFix::recomputed_share))
    notes.emplace_back("forward time is CPU launch time: GPU time may differ");
  if (advice.is_compiled && advice.budget)
    notes.emplace_back(
        "with torch.compile, changes to the model and its batch cannot be predicted");
  std::erase(notes, "");
  return notes;
}

std::string advice_text(const Advice& advice, std::size_t most, Width width, bool notes_shortfall) {
  const std::size_t columns = table_width(width);
  const bool hides_budget = !notes_shortfall && falls_short(advice);
  std::vector<std::string> notes = advice_notes(advice);
  if (hides_budget) std::erase(notes, outcome_note(advice));
  const std::vector<PredictedFix> ordered =
      advice.budget ? advice.fixes : causes_first(advice.fixes);
  std::span<const PredictedFix> fixes = ordered;
  // The fixes for a budget are of no use without each other.
  if (!advice.budget && fixes.size() > most && most > 0) {
    notes.insert(notes.begin(),
                 fmt::format("and {} more{}", fixes.size() - most,
                             fixes[most].saves > fixes[most - 1].saves ? "" : ", which save less"));
    fixes = fixes.first(most);
  }
  std::string title = advice.budget && !hides_budget
                          ? "to get within " + format_bytes(*advice.budget)
                          : "to lower it";
  if (advice.budget && fixes.size() > 1) title += ", all of these";
  if (hides_budget && fixes.empty()) notes.clear();
  std::string text = notes.empty() ? "" : title + '\n';
  if (!fixes.empty()) text = fix_table(advice, fixes, title, columns);
  for (const std::string& note : notes) text += indented(note, 2, columns);
  if (advice.others.empty()) return text;
  // A waste matters more than a plan that works around it.
  const std::vector<PredictedFix> others = causes_first(advice.others);
  std::string table = fix_table(advice, std::span(others).first(std::min(others.size(), most)),
                                "to lower it, each by itself", columns);
  if (text.empty()) return table;
  return others.front().names_cause ? table + '\n' + text : text + '\n' + table;
}

std::string causes_text(const Advice& advice, Width width, bool needs_room) {
  constexpr std::size_t kMostCauses = 3;
  std::vector<PredictedFix> causes = advice.fixes;
  std::erase_if(causes, [&](const PredictedFix& fix) {
    const bool is_large_option = std::holds_alternative<advice::SetOptimizerOption>(fix.change) &&
                                 fix.keeps_results() && fix.saves >= advice.peak / 10;
    return !fix.names_cause && !is_large_option;
  });
  if (causes.empty() && needs_room) causes = advice.fixes;
  if (causes.size() > kMostCauses) causes.erase(causes.begin() + kMostCauses, causes.end());
  return causes.empty() ? ""
                        : fix_table(advice, causes, "to lower it on " + advice.device.str(),
                                    table_width(width));
}

}  // namespace opmem::report
