#include "lifetimes.h"

#include <algorithm>

namespace opmem::jax_adapter {
namespace {

// Whether an instruction only forwards a value that is already in place, such as a loop's carry.
bool passes_on(const Instruction& instruction) {
  return instruction.opcode == "parameter" || runs_computations(instruction);
}

}  // namespace

Schedule::Schedule(const Module& module, const Assignment& assignment)
    : module_(module), assignment_(assignment), aliases_(module, assignment) {
  flatten(module.entry);
  if (timings_.empty()) throw std::invalid_argument("the module has no schedule");
}

void Schedule::flatten(Id computation) {
  for (const Id id : module_.computations.at(computation).schedule) {
    if (timings_.contains(id)) return;
    const Instruction& instruction = module_.instructions.at(id);
    const std::size_t entered = timings_.size();
    if (runs_computations(instruction)) {
      std::vector<Id> callees = instruction.callees;
      // A loop lists its body before its condition.
      if (instruction.opcode == "while") std::reverse(callees.begin(), callees.end());
      for (const Id callee : callees) flatten(callee);
    }
    const std::size_t step = timings_.size();
    timings_[id] = {step, step};
    // An element that is taken from a tuple is an alias, with readers of its own. So is what a loop
    // or a call is given, once it is inside.
    if (instruction.opcode == "get-tuple-element") continue;
    const bool hands_over = instruction.opcode == "while" || instruction.opcode == "call";
    for (const Id operand : instruction.operands) {
      std::size_t& last_read = timings_.at(operand).last_read;
      last_read = std::max(last_read, hands_over ? entered : step);
    }
  }
}

std::vector<Id> Schedule::result_index(const Allocation& allocation) const {
  const Id root = module_.computations.at(module_.entry).root;
  for (const Slice& slice : allocation.slices) {
    for (const Location& location : aliases_.of(assignment_.values.at(slice.value))) {
      if (location.instruction == root) return location.index;
    }
  }
  return {};
}

std::vector<Lifetime> Schedule::lifetimes(const Allocation& allocation) const {
  std::vector<std::pair<Lifetime, std::size_t>> values;  // Each with its offset.
  for (const Slice& slice : allocation.slices) {
    const Location& definition = assignment_.values.at(slice.value);
    const auto made = timings_.find(definition.instruction);
    if (made == timings_.end() || slice.size == 0) continue;
    Lifetime value{definition, slice.size, 2 * made->second.step + 1};
    for (const Location& location : aliases_.of(definition)) {
      const auto timing = timings_.find(location.instruction);
      if (timing != timings_.end())
        value.end = std::max(value.end, 2 * timing->second.last_read + 2);
    }
    values.emplace_back(std::move(value), slice.offset);
  }
  std::stable_sort(values.begin(), values.end(),
                   [](auto& a, auto& b) { return a.first.start < b.first.start; });

  std::vector<Lifetime> blocks;
  std::map<std::size_t, std::size_t>
      latest;  // By offset: the blocks whose bytes no later one took.
  for (auto& [value, offset] : values) {
    const auto same = latest.find(offset);
    if (same != latest.end() && blocks[same->second].size == value.size &&
        passes_on(module_.instructions.at(value.made_at.instruction))) {
      blocks[same->second].end = std::max(blocks[same->second].end, value.end);
      continue;
    }
    auto next = latest.lower_bound(offset);
    if (next != latest.begin() &&
        std::prev(next)->first + blocks[std::prev(next)->second].size > offset)
      --next;
    for (; next != latest.end() && next->first < offset + value.size; next = latest.erase(next)) {
      Lifetime& overwritten = blocks[next->second];
      value.end = std::max(value.end, overwritten.end);
      overwritten.end = std::min(overwritten.end, value.start);
    }
    latest[offset] = blocks.size();
    blocks.push_back(std::move(value));
  }
  std::erase_if(blocks, [](const Lifetime& block) { return block.end <= block.start; });
  return blocks;
}

}  // namespace opmem::jax_adapter
