// Which model or compiled function a program's steps are the calls of, if nothing else marks any.
#pragma once

#include <map>

#include "replay/ids.h"

namespace opmem::replay {

struct RepeatedCalls {
  struct Callee {
    std::int64_t calls = 0;
    /// The bytes allocated from each of its calls to the next call of anything. Not the blocks:
    /// tracing that next function makes hundreds of tiny ones.
    std::uint64_t work = 0;

    void fields(auto& field) {
      field(1, calls);
      field(2, work);
    }
  };

  std::map<Id, Callee> callees;  // By name.
  Id last = 0;
  std::uint64_t work = 0;   // Since that last call.
  Id leader = 0;            // Its calls are the steps. 0 if there are none, or other steps.
  std::uint64_t since = 0;  // The ticket at which it took the lead.
  /// A second pass knows which steps are the final ones, and counts no call before this ticket.
  std::uint64_t counted_from = 0;

  /// Returns whether a step ends as this call begins. The first to be called twice leads, until
  /// another has done twice its work, with the call that begins.
  bool ends_step(Id name, std::uint64_t ticket) {
    if (last != 0) callees[last].work += work;
    last = name;
    work = 0;
    Callee& callee = callees[name];
    const auto earlier = static_cast<std::uint64_t>(callee.calls++);
    if (earlier > 0 && name != leader &&
        (leader == 0 || (callee.work + callee.work / earlier) / 2 > callees[leader].work)) {
      leader = name;
      since = ticket;
    }
    return name == leader && ticket >= counted_from;
  }

  void fields(auto& field) {
    field(1, callees);
    field(2, last, kTexts);
    field(3, work);
    field(4, leader, kTexts);
    field(5, since);
  }
};

}  // namespace opmem::replay
