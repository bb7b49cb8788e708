#include <fmt/core.h>

#include <algorithm>

#include "cli/commands/fit/fit_output.h"
#include "cli/commands/fit/values_text.h"
#include "cli/commands/tune/tune_output.h"
#include "render/text/growth_text.h"

namespace opmem::cli {
namespace {

using fit::Plan;
using fit::Tuning;

std::string plan_name(const Plan& plan, const char* separator) {
  return report::join(change_names(plan.changes), separator);
}

std::string time_words(const Plan& plan) {
  if (!plan.relative_time) return "unknown";
  return fmt::format("{:.{}f}×", *plan.relative_time, *plan.relative_time < 2 ? 2 : 1);
}

std::string plan_table(const std::vector<Plan>& plans) {
  std::size_t columns = std::string_view("changes").size();
  for (const Plan& plan : plans) columns = std::max(columns, plan_name(plan, ", ").size());
  const auto row = [&](auto... cells) {
    return fmt::format("  {1:<15}  {2:<{0}}  {3:>5}  {4:>10}  {5}\n", columns, cells...);
  };
  std::string text = row("", "changes", "cards", "reserved", "time (estimate)");
  std::optional<bool> kept_results;
  for (const Plan& plan : plans) {
    const char* label = plan.keeps_results() ? "same results" : "changed results";
    if (std::exchange(kept_results, plan.keeps_results()) == plan.keeps_results()) label = "";
    text += row(label, plan_name(plan, ", "), plan.cards, format_bytes(plan.reserved),
                time_words(plan));
  }
  return text;
}

// The user expects the others to change them.
std::string doubtful_results_fact(const std::vector<Plan>& plans) {
  using enum fit::Change::Kind;
  std::vector<std::string> names;
  for (const Plan& plan : plans) {
    for (const fit::Change& change : plan.changing_results) {
      const std::string name = to_string(fit::Change{change.kind});
      const bool is_doubtful = change.kind == kMicroBatch || change.kind == kCheckpoint ||
                               (change.kind == kShard && plan.batch_factor == 1);
      if (is_doubtful && std::count(names.begin(), names.end(), name) == 0) names.push_back(name);
    }
  }
  if (names.empty()) return "";
  return fact("results",
              fmt::format("the trace does not show that this job computes the same with {}",
                          report::join(names, " or ")));
}

std::string batch_facts(const std::vector<Plan>& plans) {
  std::string text;
  for (const Plan& plan : plans) {
    if (plan.batch_factor == 1) continue;
    const std::string line = fact(
        "batch", fmt::format("on {} cards, a step has {:.3g} times the samples. The time is for "
                             "equal samples",
                             plan.cards, plan.batch_factor));
    if (text.find(line) == std::string::npos) text += line;
  }
  return text;
}

std::string reach_fact(const std::vector<Plan>& plans) {
  return std::none_of(plans.begin(), plans.end(), std::mem_fn(&Plan::is_stopped))
             ? ""
             : fact("ran",
                    "only the first steps of the loop. `opmem fit --with` names the code that "
                    "they did not reach");
}

std::string host_facts(const Tuning& tuning) {
  constexpr std::int64_t kLeastNamed = std::int64_t{8} << 30;
  std::string text;
  for (const Plan& plan : tuning.plans) {
    if (plan.host < kLeastNamed) continue;
    text += fact(text.empty() ? "host" : "",
                 fmt::format("{} needs up to {} of a host's memory", plan_name(plan, ", "),
                             format_bytes(plan.host)));
  }
  return text;
}

std::string margin_fact(const std::vector<Plan>& plans) {
  std::int64_t margin = 0;
  for (const Plan& plan : plans) margin = margin != 0 ? margin : plan.doubtful_margin.value_or(0);
  if (margin == 0) return "";
  return fact("margin", fmt::format("a plan may fill the card up to the usual margin for CUDA and "
                                    "NCCL. To plan for the high one, add --margin {}MiB",
                                    (margin + (1 << 20) - 1) >> 20));
}

std::string untried_facts(const Tuning& tuning) {
  std::string text;
  for (const fit::Untried& each : tuning.untried) {
    std::string words = untried_words(each);
    if (!each.is_refusal())
      words = fmt::format("with {}, {}", report::join(change_names(each.changes), ","), words);
    if (const std::string line = fact("left out", words); text.find(line) == std::string::npos)
      text += line;
  }
  return text;
}

std::string obstacle_facts(const Tuning& tuning) {
  std::map<std::string, std::vector<std::string>> kinds;
  for (const auto& [kind, reason] : tuning.obstacles) kinds[reason].push_back(kind);
  std::string text;
  for (const auto& [reason, names] : kinds) {
    text += fact("left out", fmt::format("{} cannot be applied: {}", report::join(names, ", "),
                                         report::printable(reason)));
  }
  return text;
}

// No plan mends a leak, and without it the job may need none.
std::string leak_text(const fit::Answer& answer, report::Width width) {
  const auto& growth = answer.outlook.growth;
  if (!growth || growth->holders.devices.empty()) return "";
  return report::fit_lines(
             "\nThe job also grows, which no plan stops. If it need not keep this, mend "
             "that first, and it may need fewer changes:\n",
             width) +
         report::growth_text(growth->holders, width);
}

std::string no_plan_sentence(const Tuning& tuning, const fit::TuneRequest& request) {
  const fit::Answer& answer = *tuning.unchanged;
  if (tuning.interrupted_by != 0) return "No plan was found before the interrupt.";
  if (answer.trial.result.is_native)
    return "opmem tune changes only Python programs. `opmem fit --largest` finds a size that fits.";
  if (answer.trial.filling) return "No setting stops that growth: let go of what it keeps.";
  if (answer.overruled) return "opmem tune has no change that lowers the host's need.";
  if (!answer.unlimited)
    return "Cannot search for a plan, as the job gave no figure with no limit. `opmem fit` shows "
           "why.";
  if (answer.unlimited->result.job.parameters == 0)
    return "opmem tune changes how a model is trained, and this job trains none.";
  return fmt::format("No plan{} was found on up to {} card{}.{}",
                     request.wants_same_results ? " with the same results" : "", tuning.most_cards,
                     tuning.most_cards == 1 ? "" : "s",
                     request.wants_same_results ? " Without --same-results, more is tried." : "");
}

}  // namespace

std::string untried_words(const fit::Untried& untried) {
  if (untried.host) return host_need_text(*untried.host);
  return untried.cause.kind == fit::Cause::Kind::kException
             ? "the program died of " + report::printable(untried.cause.detail)
             : cause_text(untried.cause);
}

std::string tuning_text(const Tuning& tuning, const fit::TuneRequest& request,
                        const TuneArguments& arguments, report::Width width) {
  if (!tuning.unchanged) return "\nInterrupted before the job's own verdict.\n";
  const fit::Answer& answer = *tuning.unchanged;
  if (answer.shown().result.serving) {
    return answer_text(answer, width) +
           report::fit_lines(
               "\nopmem tune changes how a model is trained, not how it is served, so it tried "
               "nothing. Give vLLM's own options to the command, and check them with opmem fit.\n",
               width);
  }
  if (answer.trial.verdict == fit::Verdict::kFits) {
    return answer_text(answer, width) +
           fmt::format("\nIt needs no change, and leaves {} of the card free.\n",
                       format_bytes(answer.headroom()));
  }
  if (answer.trial.verdict == fit::Verdict::kInconclusive)
    return answer_text(answer, width) +
           report::fit_lines(effects_text(answer.shown().effects, {}), width);
  if (tuning.plans.empty()) {
    return answer_text(answer, width) +
           report::fit_lines('\n' + no_plan_sentence(tuning, request) + '\n' +
                                 untried_facts(tuning) + obstacle_facts(tuning),
                             width);
  }
  const std::vector<Plan>& plans = tuning.plans;
  const std::string facts = doubtful_results_fact(plans) + batch_facts(plans) + reach_fact(plans) +
                            host_facts(tuning) + margin_fact(plans) + untried_facts(tuning) +
                            obstacle_facts(tuning);
  const Plan& first = plans.front();
  return report::fit_lines(fmt::format("\n{} {} run{}, and {}:\n\n", headline(answer),
                                       plans.size() == 1 ? "This was" : "These were",
                                       tuning.interrupted_by != 0 ? " before the interrupt" : "",
                                       plans.size() == 1 ? "fits" : "fit"),
                           width) +
         plan_table(plans) + report::fit_lines(facts.empty() ? "" : '\n' + facts, width) +
         leak_text(answer, width) +
         (plans.size() > 1 ? "\nThe first plan needs these edits.\n" : "") +
         edits_text(first.edits, width) +
         fmt::format("\nFor {}:\n  {}\n",
                     plans.size() > 1
                         ? "the edits and the whole verdict of another plan, such as the last"
                         : "its whole verdict",
                     command_line("fit --with " + plan_name(plans.back(), ","), arguments,
                                  request.unchanged.command));
}

}  // namespace opmem::cli
