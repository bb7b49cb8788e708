// `donate`: a compiled function writes its results over the arguments that they replace. What it
// then needs beside them is the compiler's own figure, which the adapter has noted.
#include <fmt/format.h>
#include <opmem/detail/donations.h>

#include <set>
#include <sstream>

#include "findings/advice/remedy.h"
#include "strings/strings.h"

namespace opmem::report::advice {
namespace {

// The adapter's note on one compilation.
struct Trial {
  std::int64_t needs = 0;
  std::set<std::string> parameters;
};

Trial trial_of(const State& state, std::uint32_t function) {
  std::istringstream note(
      state.process.note(fmt::format("{}{}", adapter::kDonationNote, function).c_str()));
  Trial trial;
  if (!(note >> trial.needs) || trial.needs < 0) return {};
  for (std::string name; note >> name;) trial.parameters.insert(name);
  return trial;
}

// One change serves all of a function's compilations, such as those for other shapes.
struct Donation {
  std::set<std::string> parameters;
  std::vector<std::pair<Index, const Trial*>> executions;
};

// A donated array is deleted, so no later call may take it, nor this one twice.
bool donate_arguments(const Program& program, const Donation& donation, Index execution,
                      Deaths& deaths) {
  for (const History::Use& use : program.inputs_of(execution)) {
    if (!donation.parameters.contains(program.text(use.argument))) continue;
    const auto uses = program.uses_of(use.life);
    if (uses.back().tick != use.tick || (uses.size() > 1 && uses[uses.size() - 2].op == execution))
      return false;
    deaths.add(program, use.life, program.op(execution).end);
  }
  return true;
}

void add_donation(Search& search, const Donation& donation) {
  const Program& program = search.program;
  Deaths deaths;
  Spans needs;
  std::vector<std::pair<Index, Tick>> replaced;  // The old plan's blocks appear only as results.
  for (const auto& [execution, trial] : donation.executions) {
    Deaths donated;
    if (!donate_arguments(program, donation, execution, donated)) return;
    if (trial->parameters != donation.parameters) continue;  // What it would need is not known.
    deaths.sooner.insert(deaths.sooner.end(), donated.sooner.begin(), donated.sooner.end());
    const History::Op& op = program.op(execution);
    needs.push_back({trial->needs, op.begin + 1, op.end});
    for (const Index life : program.born_in(op.begin, op.end)) {
      if (program.origin(life).traits().is_planned) replaced.emplace_back(life, op.end);
    }
  }
  const std::string& target = program.name_of(donation.executions.front().first);
  std::string name = target;
  if (name.starts_with("jit(") && name.ends_with(')')) name = name.substr(4, name.size() - 5);
  const std::string quoted =
      printable(fmt::format("\"{}\"", fmt::join(donation.parameters, "\", \"")));
  search.add(
      "donate", Cost::kNothing,
      {target,
       printable(fmt::format("donate {} to {}", fmt::join(donation.parameters, " and "), name)),
       fmt::format(
           "Add donate_argnames={} to its jax.jit. The arrays that you pass are then deleted, "
           "also where another variable has them.",
           donation.parameters.size() == 1 ? quoted : "(" + quoted + ")"),
       "nothing", [deaths, needs, replaced](Spans& spans) {
         deaths(spans);
         for (const auto& [life, tick] : replaced) spans[life].born = tick;
         spans.insert(spans.end(), needs.begin(), needs.end());
       }});
}

}  // namespace

void find_donations(Search& search) {
  const Program& program = search.program;
  std::map<std::uint32_t, Trial> trials;
  std::map<std::string_view, Donation> donations;
  for (Index op = 1; op < program.history.ops.size(); ++op) {
    const std::uint32_t function = program.op(op).function;
    if (function == 0) continue;
    const auto [known, is_new] = trials.try_emplace(function);
    if (is_new) known->second = trial_of(program.state, function);
    Donation& donation = donations[program.name_of(op)];
    if (!known->second.parameters.empty()) donation.parameters = known->second.parameters;
    donation.executions.emplace_back(op, &known->second);
  }
  for (const auto& [name, donation] : donations) {
    if (!donation.parameters.empty()) add_donation(search, donation);
  }
}

}  // namespace opmem::report::advice
