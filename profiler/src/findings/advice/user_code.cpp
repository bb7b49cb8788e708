#include "findings/advice/user_code.h"

namespace opmem::report::advice {

UserCode::UserCode(const replay::Dictionary& names, const std::vector<Statement>& statements)
    : names_(names) {
  for (const Statement& each : statements)
    by_function_[{each.file, each.function}].push_back(&each);
}

std::vector<const UserCode::Statement*> UserCode::statements_at(Id place) const {
  const auto [known, is_new] = by_frame_.try_emplace(names_.stacks[place].frame);
  const replay::Frame& frame = names_.frames[known->first];
  const auto function = by_function_.find({frame.file, frame.function});
  if (is_new && function != by_function_.end()) {
    std::copy_if(function->second.begin(), function->second.end(),
                 std::back_inserter(known->second),
                 [&](const Statement* each) { return each->lines.has(frame.line); });
  }
  return known->second;
}

std::vector<const UserCode::Statement*> UserCode::variables_at(Id place) const {
  std::vector<const Statement*> found = statements_at(place);
  std::erase_if(found, [](const Statement* each) { return each->variable == 0; });
  return found;
}

bool UserCode::may_read(const Statement& variable, Id place, bool after_loop) const {
  const std::uint32_t line = names_.frames[names_.stacks[place].frame].line;
  const std::vector<adapter::Lines>& ranges =
      after_loop ? variable.read_after_loop : variable.read_after;
  return std::any_of(ranges.begin(), ranges.end(),
                     [&](const adapter::Lines& lines) { return lines.has(line); });
}

bool UserCode::may_feed_backward(Id stack) const {
  for (; stack != 0; stack = names_.stacks[stack].caller) {
    if (names_.frames[names_.stacks[stack].frame].library) continue;
    bool is_returned = false;
    for (const Statement* const each : statements_at(stack)) {
      if (each->feeds_backward) return true;
      is_returned |= each->feeds_return;
    }
    if (!is_returned) break;
  }
  return false;
}

}  // namespace opmem::report::advice
