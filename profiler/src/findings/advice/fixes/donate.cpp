// `donate`: a compiled function writes its results over the arguments that they replace. What it
// then needs beside them is the compiler's own figure, which the adapter has noted.
#include <fmt/format.h>
#include <opmem/detail/donations.h>

#include <set>
#include <sstream>

#include "findings/advice/fix.h"

namespace opmem::report::advice {
namespace {

// The adapter's note on a function that it compiled again with donation.
struct Compilation {
  std::int64_t needs = 0;
  std::set<std::string> parameters;
};

Compilation compilation_of(const State& state, std::uint32_t function) {
  std::istringstream note(
      state.process.note(fmt::format("{}{}", adapter::kDonationNote, function).c_str()));
  Compilation compilation;
  if (!(note >> compilation.needs) || compilation.needs < 0) return {};
  for (std::string name; note >> name;) compilation.parameters.insert(name);
  return compilation;
}

// One change serves all of a function's compilations, such as those for other shapes.
struct Donation {
  std::set<std::string> parameters;
  std::vector<std::pair<Index, const Compilation*>> executions;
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
  for (const auto& [execution, compilation] : donation.executions) {
    Deaths donated;
    if (!donate_arguments(program, donation, execution, donated)) return;
    if (compilation->parameters != donation.parameters)
      continue;  // What it would need is not known.
    deaths.sooner.insert(deaths.sooner.end(), donated.sooner.begin(), donated.sooner.end());
    const History::Op& op = program.op(execution);
    needs.push_back({compilation->needs, op.begin + 1, op.end});
    for (const Index life : program.born_in(op.begin, op.end)) {
      if (program.origin(life).traits().is_planned) replaced.emplace_back(life, op.end);
    }
  }
  const DonateArguments change{program.name_of(donation.executions.front().first),
                               {donation.parameters.begin(), donation.parameters.end()}};
  search.add(Cost::kNothing, change, [deaths, needs, replaced](Spans& spans) {
    deaths(spans);
    for (const auto& [life, tick] : replaced) spans[life].born = tick;
    spans.insert(spans.end(), needs.begin(), needs.end());
  });
}

}  // namespace

void find_donations(Search& search) {
  const Program& program = search.program;
  std::map<std::uint32_t, Compilation> compilations;
  std::map<std::string_view, Donation> donations;
  for (Index op = 1; op < program.history.ops.size(); ++op) {
    const std::uint32_t function = program.op(op).function;
    if (function == 0) continue;
    const auto [known, is_new] = compilations.try_emplace(function);
    if (is_new) known->second = compilation_of(program.state, function);
    Donation& donation = donations[program.name_of(op)];
    if (!known->second.parameters.empty()) donation.parameters = known->second.parameters;
    donation.executions.emplace_back(op, &known->second);
  }
  for (const auto& [name, donation] : donations) {
    if (!donation.parameters.empty()) add_donation(search, donation);
  }
}

}  // namespace opmem::report::advice
