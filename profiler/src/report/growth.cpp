#include "report/growth.h"

#include <cmath>

namespace opmem::report {
namespace {

constexpr std::size_t kFewestRises = 3;

// A site grows if it keeps setting new highs through the later half of the run, and had not
// stopped by the end. Warm-up and a cache that has filled set none there, and a loop whose sizes
// only vary does not also raise its lows. Returns bytes per step, or 0.
std::int64_t rate_of_growth(const std::vector<std::int64_t>& live,
                            const std::vector<replay::Steps::Mark>& marks) {
  const std::size_t count = live.size();
  const std::size_t start = std::min((count + 1) / 2, count - kFewestRises);
  std::vector<std::size_t> highs;
  std::int64_t highest = live[0];
  for (std::size_t i = 1; i < count; ++i) {
    if (live[i] > highest && i >= start) highs.push_back(i);
    highest = std::max(highest, live[i]);
  }
  if (highs.size() < kFewestRises) return 0;

  std::size_t longest_pause = 0;
  for (std::size_t i = 1; i < highs.size(); ++i) {
    longest_pause = std::max(longest_pause, highs[i] - highs[i - 1] - 1);
  }
  if (count - 1 - highs.back() > longest_pause) return 0;

  const auto third = static_cast<std::ptrdiff_t>((count - start) / 3);
  const auto window = live.begin() + static_cast<std::ptrdiff_t>(start);
  if (*std::min_element(live.end() - third, live.end()) <=
      *std::max_element(window, window + third)) {
    return 0;
  }
  const std::int64_t rise = live[highs.back()] - live[highs.front()];
  const std::int64_t steps = marks[highs.back()].step - marks[highs.front()].step;
  return steps <= 0 ? 0 : std::max<std::int64_t>((rise + steps / 2) / steps, 1);
}

}  // namespace

std::vector<Growth> growth(const State& state, c10_mem::Device device) {
  const std::vector<replay::Steps::Mark>& marks = state.steps.marks;
  if (marks.size() <= kFewestRises) return {};

  struct Site {
    std::vector<std::int64_t> live;  // At each mark.
    std::int64_t now = 0;
  };
  std::map<std::pair<std::string, std::string>, Site> sites;
  std::map<Id, Site*> site_of;
  for (std::size_t i = 0; i < marks.size(); ++i) {
    for (const auto& [id, bytes] : marks[i].live) {
      const replay::Origin& origin = state.origins[id];
      if (origin.device != device.index()) continue;
      Site*& site = site_of[id];
      if (site == nullptr) {
        site = &sites[{line_of(state, origin.node, origin.place.stack), op_of(state, origin)}];
        site->live.resize(marks.size());
        site->now += state.live_by_origin[id];
      }
      site->live[i] += bytes;
    }
  }

  std::vector<Growth> growing;
  for (const auto& [key, site] : sites) {
    if (const std::int64_t rate = rate_of_growth(site.live, marks)) {
      growing.push_back({key.first, key.second, rate, site.now});
    }
  }
  std::stable_sort(growing.begin(), growing.end(), [](const Growth& a, const Growth& b) {
    return a.bytes_per_step > b.bytes_per_step;
  });
  return growing;
}

}  // namespace opmem::report
