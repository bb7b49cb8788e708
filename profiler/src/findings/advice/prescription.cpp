#include "findings/advice/prescription.h"

namespace opmem::report::advice {
namespace {

using Course = std::vector<Prescribed>;

Highest peak_of(const Search& search, Course course) {
  std::stable_sort(course.begin(), course.end(), [](const Prescribed& a, const Prescribed& b) {
    return a.remedy->stage < b.remedy->stage;
  });
  Spans spans = search.spans;
  for (const Prescribed& each : course) each.remedy->doses[each.dose].edit(spans);
  return highest_of(spans);
}

// Lowers one dose, to no less than `weakest`, for as long as the peak stays within `limit`.
void weaken(const Search& search, Course& course, std::size_t place, std::size_t weakest,
            std::int64_t limit) {
  std::size_t enough = course[place].dose;
  while (weakest < enough) {
    const std::size_t tried = course[place].dose = (weakest + enough) / 2;
    if (peak_of(search, course).bytes <= limit) {
      enough = tried;
    } else {
      weakest = tried + 1;
    }
  }
  course[place].dose = enough;
}

// A fix that shows its worth only under another's ceiling comes after that one.
Course in_turn(const Search& search, Course waiting, std::int64_t before) {
  Course course;
  while (!waiting.empty()) {
    for (Prescribed& each : waiting) {
      course.push_back(each);
      each.peak = peak_of(search, course);
      course.pop_back();
      if (before - each.peak.bytes >= search.least()) break;
    }
    auto next = std::find_if(waiting.begin(), waiting.end(), [&](const Prescribed& each) {
      return before - each.peak.bytes >= search.least();
    });
    if (next == waiting.end()) next = waiting.begin();
    before = course.emplace_back(*next).peak.bytes;
    waiting.erase(next);
  }
  return course;
}

// Takes remedies in their order until the budget is met.
Course cheapest_first(const Search& search, Course offered, std::int64_t budget) {
  Course course;
  std::int64_t reached = search.peak.bytes;
  for (auto next = offered.begin(); next != offered.end() && reached > budget; ++next) {
    Course longer = course;
    const bool keeps = next->remedy->gradients == Remedy::Gradients::kKept;
    std::erase_if(longer, [&](const Prescribed& each) {
      return keeps && each.remedy->gradients == Remedy::Gradients::kFreed;
    });
    longer.push_back(*next);
    const std::int64_t peak = peak_of(search, longer).bytes;
    if (keeps && longer.size() <= course.size() && peak > reached) continue;
    course = std::move(longer);
    reached = peak;
  }
  if (reached > budget) {  // The gradients that accumulation keeps may be what is in the way.
    std::erase_if(offered, [](const Prescribed& each) {
      return each.remedy->gradients == Remedy::Gradients::kKept;
    });
    if (peak_of(search, offered).bytes < reached) return offered;
  }
  return course;
}

}  // namespace

std::int64_t Search::peak_with(const Dose& dose) const {
  Spans edited = spans;
  dose.edit(edited);
  return highest_of(edited).bytes;
}

std::vector<Prescribed> each_alone(const Search& search, std::int64_t before) {
  Course all;
  for (const Remedy& remedy : search.remedies) {
    Course alone = {{&remedy, remedy.last_usual}};
    const std::int64_t lowest = peak_of(search, alone).bytes;
    if (before - lowest < search.least()) continue;
    weaken(search, alone, 0, remedy.first_usual,
           std::min(lowest + search.least(), before - search.least()));
    all.push_back({&remedy, alone[0].dose, peak_of(search, alone)});
  }
  std::stable_sort(all.begin(), all.end(), [](const Prescribed& a, const Prescribed& b) {
    return std::pair(a.peak.bytes, a.remedy->cost) < std::pair(b.peak.bytes, b.remedy->cost);
  });
  return all;
}

std::vector<Prescribed> within_budget(const Search& search, std::int64_t before,
                                      std::int64_t budget) {
  if (before <= budget) return {};
  Course offered;
  for (const Remedy& remedy : search.remedies)
    offered.push_back({&remedy, remedy.doses.size() - 1});
  std::stable_sort(offered.begin(), offered.end(), [](const Prescribed& a, const Prescribed& b) {
    return std::pair(!a.remedy->keeps_results(), a.remedy->cost) <
           std::pair(!b.remedy->keeps_results(), b.remedy->cost);
  });
  Course harmless = offered;
  std::erase_if(harmless, [](const Prescribed& each) { return !each.remedy->keeps_results(); });
  const bool has_others = harmless.size() < offered.size();

  Course course = cheapest_first(search, std::move(harmless), budget);
  std::int64_t reached = peak_of(search, course).bytes;
  if (reached > budget && has_others) {
    course = cheapest_first(search, std::move(offered), budget);
    reached = peak_of(search, course).bytes;
  }
  // A prediction can be a little low, so room is left where there is any.
  const auto limit = [&] {
    return reached <= budget ? std::max(reached, budget - search.least() / 2)
                             : reached + search.least() - 1;
  };
  for (std::size_t place = course.size(); place-- > 0;) {
    if (course[place].remedy->mends_leak && course[place].remedy->keeps_results()) continue;
    Course without = course;
    without.erase(without.begin() + static_cast<std::ptrdiff_t>(place));
    const std::int64_t peak = peak_of(search, without).bytes;
    if (peak > std::max(limit(), budget)) continue;
    course = std::move(without);
    reached = peak <= budget ? peak : std::min(reached, peak);
  }
  for (std::size_t place = course.size(); place-- > 0;) weaken(search, course, place, 0, limit());
  course = in_turn(search, std::move(course), before);
  return course.empty() || course.back().peak.bytes < before ? course : Course();
}

}  // namespace opmem::report::advice
