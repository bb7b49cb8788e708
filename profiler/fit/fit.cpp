#include "fit.h"

#include "search.h"

namespace opmem::fit {
namespace {

Trial announced_trial(TrialRequest request, Progress progress, const Listener& listener) {
  request.variant = progress.variant;
  listener(progress);
  Trial trial = run_trial(request);
  progress.result = &trial;
  listener(progress);
  return trial;
}

// If it does not fit, finds how much it needs, and whether the allocator is to blame.
Answer examined(Answer answer, const Listener& listener) {
  const TrialRequest& request = answer.request;
  if (answer.trial.verdict == Verdict::kTooLarge) {
    Trial unlimited = announced_trial(request, {Variant::kUnlimited, {}}, listener);
    if (unlimited.has_figures()) answer.unlimited = std::move(unlimited);
    if (answer.shown().allocated <= request.room() && !is_expandable_set())
      answer.expandable = announced_trial(request, {Variant::kExpandable, {}}, listener);
  }
  answer.outlook = outlook_of(request, answer.trial.verdict, answer.shown());
  return answer;
}

}  // namespace

Command Range::command_for(std::int64_t value, Command command) const {
  const std::string mark = '{' + name + '}';
  for (std::string& word : command) {
    for (std::size_t at = 0; (at = word.find(mark, at)) != std::string::npos;)
      word.replace(at, mark.size(), std::to_string(value));
  }
  return command;
}

Answer check(const TrialRequest& request, const Listener& listener) {
  return examined({request, announced_trial(request, {Variant::kAsGiven, {}}, listener)}, listener);
}

Answer find_largest(const TrialRequest& request, const Range& range, const Listener& listener) {
  Answer answer{request, {}};
  Answer::Search found{range};
  LargestSearch search(range.low, range.high, request.room());
  while (const std::optional<std::int64_t> value = search.next()) {
    TrialRequest one = request;
    one.command = range.command_for(*value, request.command);
    Trial trial = announced_trial(one, {Variant::kAsGiven, value}, listener);
    const bool is_too_large = trial.verdict == Verdict::kTooLarge;
    const bool has_failed = !is_too_large && !trial.has_figures();
    if (is_too_large) {
      search.does_not_fit(*value);
      if (found.largest) continue;
    } else if (!has_failed) {
      search.fits(*value, trial.allocated, trial.reserved);
      found.largest = value;
    }
    answer = {std::move(one), std::move(trial)};
    found.value = *value;
    if (has_failed) break;
  }
  answer.search = std::move(found);
  return examined(std::move(answer), listener);
}

}  // namespace opmem::fit
