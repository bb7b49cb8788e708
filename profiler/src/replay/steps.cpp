#include "replay/steps.h"

namespace opmem::replay {

void Steps::add(bool by_user, std::span<const std::int64_t> live_by_origin) {
  if (by_user != marked_by_user) {
    if (!by_user) return;
    *this = {};
    marked_by_user = true;
  }
  if (++count % spacing != 0) return;

  Mark& mark = marks.emplace_back();
  mark.step = count;
  for (Id origin = 0; origin < live_by_origin.size(); ++origin) {
    if (live_by_origin[origin] != 0) mark.live.emplace_back(origin, live_by_origin[origin]);
  }
  if (marks.size() >= kMaxMarks) {
    spacing *= 2;
    std::erase_if(marks, [&](const Mark& old) { return old.step % spacing != 0; });
  }
}

}  // namespace opmem::replay
