#include "aliases.h"

namespace opmem::jax_adapter {

bool runs_computations(const Instruction& instruction) {
  return instruction.opcode == "while" || instruction.opcode == "call" ||
         instruction.opcode == "conditional";
}

Aliases::Aliases(const Module& module, const Assignment& assignment) : module_(module) {
  for (const auto& [id, location] : assignment.values) definitions_.insert(location);
  for (const auto& [id, instruction] : module.instructions) {
    if (!runs_computations(instruction)) continue;
    for (const Id callee : instruction.callees) {
      callers_.emplace(module.computations.at(callee).root, id);
      if (instruction.opcode == "while") break;  // The second is its condition.
    }
  }
}

std::set<Location> Aliases::of(const Location& definition) const {
  std::set<Location> found = {definition};
  for (std::vector<Location> open = next(definition); !open.empty();) {
    const Location location = std::move(open.back());
    open.pop_back();
    if (definitions_.contains(location) || !found.insert(location).second) continue;
    for (Location& further : next(location)) open.push_back(std::move(further));
  }
  return found;
}

std::vector<Location> Aliases::next(const Location& location) const {
  const auto& [id, index] = location;
  std::vector<Location> places;
  for (auto [caller, end] = callers_.equal_range(id); caller != end; ++caller) {
    places.push_back({caller->second, index});
  }
  for (const Id user_id : module_.instructions.at(id).users) {
    const Instruction& user = module_.instructions.at(user_id);
    for (Id operand = 0; operand < std::ssize(user.operands); ++operand) {
      if (user.operands[operand] != id) continue;
      if (user.opcode == "tuple") {
        places.push_back({user_id, {operand}});
        places.back().index.insert(places.back().index.end(), index.begin(), index.end());
      } else if (user.opcode == "get-tuple-element") {
        if (index.empty() || index[0] != user.number) continue;
        places.push_back({user_id, {index.begin() + 1, index.end()}});
      } else if (user.opcode == "conditional") {
        if (operand > 0) enter(user.callees.at(operand - 1), 0, location, places);
      } else if (runs_computations(user)) {
        for (const Id callee : user.callees) enter(callee, operand, location, places);
      } else if (user.opcode.ends_with("-start")) {
        // An asynchronous op, such as a collective, holds its inputs in a tuple until it is done.
        places.push_back({user_id, {0, operand}});
      } else if (user.opcode.ends_with("-done") && !index.empty() && index[0] == 1) {
        places.push_back({user_id, {index.begin() + 1, index.end()}});
      } else if (operand == 0 &&
                 (user.opcode == "bitcast" || user.opcode == "opt-barrier" ||
                  user.opcode == "add-dependency" || user.opcode == "all-reduce-done")) {
        places.push_back({user_id, index});
      }
    }
  }
  return places;
}

void Aliases::enter(Id computation, Id number, const Location& location,
                    std::vector<Location>& into) const {
  for (const Id id : module_.computations.at(computation).instructions) {
    const Instruction& instruction = module_.instructions.at(id);
    if (instruction.opcode == "parameter" && instruction.number == number)
      into.push_back({id, location.index});
  }
}

}  // namespace opmem::jax_adapter
