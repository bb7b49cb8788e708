#include <opmem/detail/kept_memory.h>

#include <algorithm>
#include <map>

#include "query/attribution.h"
#include "query/second_pass.h"
#include "strings/strings.h"

namespace opmem::detail {
namespace {

using replay::Id;

struct BirthsAndDeaths {
  std::function<void(const replay::BlockChange&, std::int64_t sign)> visit;

  void on(const replay::BlockBorn& event) const { visit(event, +1); }
  void on(const replay::BlockDied& event) const { visit(event, -1); }
};

// A stack's caller, its innermost function, and its line there or 0 for any.
using FunctionCall = std::tuple<Id, Id, std::int64_t>;

// A process imports a library, or has JAX compile a function, only for the first test that needs
// it.
bool is_done_once(const std::string& file, const std::string& function) {
  const bool is_compiling =
      function.starts_with("trace_to_") || function == "compile" || function.starts_with("lower_");
  return function == "<module>" || (is_compiling && file.find("/jax/") != std::string::npos);
}

class Stacks {
 public:
  Stacks(const replay::State& state, const std::string& test_file)
      : state_(state), names_(state.dictionary()), test_file_(test_file) {}

  // The stack as far as the test's own line; 0 if it has none, as on another thread.
  Id test_line(Id stack) const {
    Id outermost = 0;
    for (; stack != 0; stack = names_.stacks[stack].caller) {
      if (names_.texts[frame(stack).file] == test_file_) outermost = stack;
    }
    return outermost;
  }
  // The stack as far as the innermost frame of the user's; 0 if it has none.
  Id users_line(Id stack) const {
    while (stack != 0 && frame(stack).library) stack = names_.stacks[stack].caller;
    return stack;
  }
  // A library's own cache, or what an import makes, is the same whichever test first needs it.
  std::string maker(Id stack) const {
    const Id library = report::library_frame(state_, 0, stack);
    for (; stack != 0; stack = names_.stacks[stack].caller) {
      const std::string& function = names_.texts[frame(stack).function];
      if (!frame(stack).library || names_.stacks[stack].frame == library || function == "<module>")
        return std::string(report::base_name(names_.texts[frame(stack).file])) + ':' + function;
    }
    return "";
  }
  bool is_first_use(Id stack) const {
    for (; stack != 0 && frame(stack).library; stack = names_.stacks[stack].caller) {
      if (is_done_once(names_.texts[frame(stack).file], names_.texts[frame(stack).function]))
        return users_line(stack) != 0;  // Otherwise the frame is the test runner's own.
    }
    return false;
  }
  FunctionCall call(Id stack, bool with_line) const {
    return {names_.stacks[stack].caller, frame(stack).function, with_line ? frame(stack).line : 0};
  }
  std::set<std::size_t> groups_around(
      Id stack, const std::map<FunctionCall, std::set<std::size_t>>& groups_of_call) const {
    std::set<std::size_t> groups;
    for (; stack != 0; stack = names_.stacks[stack].caller) {
      for (const bool with_line : {false, true}) {
        const auto found = groups_of_call.find(call(stack, with_line));
        if (found != groups_of_call.end())
          groups.insert(found->second.begin(), found->second.end());
      }
    }
    return groups;
  }

 private:
  const replay::Frame& frame(Id stack) const { return names_.frames[names_.stacks[stack].frame]; }

  const replay::State& state_;
  const replay::Dictionary& names_;
  const std::string& test_file_;
};

// A block that an op made on an accelerator, and that is not a tensor.
bool is_workspace(const replay::State& state, const replay::Block& block) {
  const replay::Origin& origin = state.process.origins[block.origin];
  return origin.device != replay::kCpu && state.process.options.with_tensors && block.tensor == 0 &&
         state.tree().nodes[origin.node].op != 0;
}

}  // namespace

KeptMemory::KeptMemory(const Report& report, c10_mem::Device device, const std::string& test_file) {
  report::SecondPass pass(report.data());
  is_whole_ = pass.dropped().events == 0;
  if (!is_whole_) return;
  const replay::State& state = report.data().state;
  const report::DeviceState held(state, device);
  const Stacks stacks(state, test_file);

  std::map<std::uint64_t, std::size_t> group_of_ticket;
  std::map<std::pair<std::string, std::int64_t>, std::size_t> group_of_key;
  std::map<FunctionCall, std::set<std::size_t>> groups_of_call;
  std::map<std::uint64_t, const replay::Block*>
      kept;  // By ticket, so that the order is repeatable.
  held.memory.for_each_block([&](std::uint64_t /*address*/, const replay::Block& block) {
    if (!block.is_preexisting() && !block.has(replay::Block::kNested)) kept[block.ticket] = &block;
  });
  for (const auto& [ticket, block] : kept) {
    const Id stack = state.process.origins[block->origin].place.stack;
    const Id line = stacks.users_line(stack);
    const std::string function = is_workspace(state, *block) ? "" : stacks.maker(stack);
    const std::size_t group =
        group_of_key.try_emplace({function, block->size}, groups_.size()).first->second;
    if (group == groups_.size()) groups_.push_back({function, block->size});
    ++groups_[group].count;
    group_of_ticket[ticket] = group;
    const bool is_line_alone = function.empty() || line == stacks.test_line(line);
    groups_of_call[stacks.call(line, is_line_alone)].insert(group);
  }

  std::map<Id, std::size_t> place_of_stack;
  std::set<std::pair<Id, std::int64_t>> sizes_of_stack;
  BirthsAndDeaths listener{[&](const replay::BlockChange& event, std::int64_t sign) {
    const replay::Block& block = event.block;
    if (event.device != held.id || block.is_preexisting()) return;
    const Id stack = pass.state().process.origins[block.origin].place.stack;
    const auto [place, is_new] = place_of_stack.try_emplace(stack, places_.size());
    if (is_new)
      places_.push_back({stacks.test_line(stack), stacks.is_first_use(stack),
                         stacks.groups_around(stack, groups_of_call)});
    sizes_of_stack.emplace(stack, block.size);
    changes_.push_back({sign * block.size, block.ticket, place->second});
    const auto group = group_of_ticket.find(block.ticket);
    if (group != group_of_ticket.end()) changes_.back().group = group->second;
  }};
  const replay::Listener erased(&listener);
  pass.play(&erased);

  for (const auto& [stack, size] : sizes_of_stack) {
    made_.emplace(stacks.maker(stack), size);
  }
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    made_.emplace(groups_[group].function, groups_[group].size);
    groups_[group].scratch = split({group}, true).first;
  }
}

std::int64_t KeptMemory::peak_without(const std::set<std::size_t>& groups, bool scratch) const {
  return split(groups, scratch).second;
}

std::pair<std::int64_t, std::int64_t> KeptMemory::split(const std::set<std::size_t>& groups,
                                                        bool scratch) const {
  const auto is_chosen = [&](std::size_t group) { return groups.contains(group); };
  std::map<Id, std::uint64_t> last_kept;  // By the test's line, a ticket.
  for (const Change& change : changes_) {
    if (change.group && is_chosen(*change.group))
      last_kept[places_[change.place].test_line] = change.ticket;
  }
  std::vector<std::uint64_t> scratch_until;  // By place, a ticket.
  for (const Place& place : places_) {
    const bool is_inside = std::any_of(place.groups.begin(), place.groups.end(), is_chosen);
    scratch_until.push_back(is_inside || place.is_first_use ? ~std::uint64_t{0}
                                                            : last_kept[place.test_line]);
  }
  replay::analyses::Flow temporaries;
  replay::analyses::Flow rest;
  for (const Change& change : changes_) {
    if (change.group && is_chosen(*change.group)) continue;
    const bool is_scratch = scratch && !change.group && change.ticket < scratch_until[change.place];
    (is_scratch ? temporaries : rest).apply(change.bytes);
  }
  return {temporaries.peak, rest.peak};
}

}  // namespace opmem::detail
