#include <algorithm>
#include <cstdlib>

#include "query/details.h"

namespace opmem::report {

std::vector<std::pair<std::int64_t, std::int64_t>> empty_times(const Curve& curve) {
  constexpr std::size_t kMost = 3;
  const std::vector<Curve::Point>& points = curve.points;
  std::int64_t peak = 0;
  for (const Curve::Point& point : points) peak = std::max(peak, point.bytes);

  std::vector<std::pair<std::int64_t, std::int64_t>> flat;
  auto start = points.begin();
  for (auto point = start; point != points.end(); ++point) {
    const bool is_work = point->phase != nullptr && std::string_view(point->phase) != "setup";
    const bool has_moved = std::abs(point->bytes - start->bytes) > peak / 100;
    // Without a setup, all that is known to be no work is the time until the level first moves.
    if (!has_moved && !(is_work && !flat.empty())) continue;
    flat.emplace_back(start->time, point->time);
    start = point;
    if (is_work) break;
  }
  if (flat.empty()) return flat;

  const auto length = [](const auto& times) { return times.second - times.first; };
  const std::int64_t work = points.back().time - start->time;
  std::erase_if(flat, [&](const auto& times) {
    return length(times) <= std::max<std::int64_t>(work / 5, 50'000'000);
  });
  std::sort(flat.begin(), flat.end(), [&](auto& a, auto& b) { return length(a) > length(b); });
  flat.resize(std::min(flat.size(), kMost));
  std::sort(flat.begin(), flat.end());
  return flat;
}

}  // namespace opmem::report
