#include "search.h"

#include <algorithm>
#include <cmath>

namespace opmem::fit {

void LargestSearch::fits(std::int64_t value, std::int64_t allocated, std::int64_t reserved) {
  fitting_.push_back(
      {static_cast<double>(value), static_cast<double>(allocated), static_cast<double>(reserved)});
}

double LargestSearch::estimate() const {
  const Point& last = fitting_.back();
  const auto room = static_cast<double>(room_);
  // If all of its memory grew with the value, it would still fit this far.
  const double safe = std::max(last.value, 1.0) * room / last.reserved;
  if (fitting_.size() == 1) return std::max(safe, 2 * last.value);

  const Point& before = fitting_[fitting_.size() - 2];
  const double slope = (last.allocated - before.allocated) / (last.value - before.value);
  // A peak that the value does not yet decide, such as the optimizer's, says nothing of the slope.
  const double far = std::max(safe, 8 * last.value);
  if (slope <= 0) return far;
  // A full card gives back much of its cache, but not all.
  const double wasted = std::min(last.reserved - last.allocated, room / 50);
  return std::min(last.value + (room - wasted - last.allocated) / slope, 8 * far);
}

std::optional<std::int64_t> LargestSearch::next() {
  if (fitting_.empty()) return too_large_ > low_ ? std::optional(low_) : std::nullopt;
  const auto largest = static_cast<std::int64_t>(fitting_.back().value);
  const std::int64_t gap = too_large_ - largest;
  if (gap == 1) return std::nullopt;
  // Across orders of magnitude, the middle is the geometric one.
  const std::int64_t middle =
      largest > 0 && gap > 4 * largest
          ? static_cast<std::int64_t>(std::sqrt(static_cast<double>(too_large_) * largest))
          : largest + gap / 2;
  const bool is_bounded = too_large_ <= high_;
  if (is_bounded) gaps_.push_back(gap);
  // However crooked the memory is, the runs stay logarithmic in number.
  if (gaps_.size() > 3 && 2 * gap > gaps_[gaps_.size() - 4]) return middle;

  const auto guess =
      static_cast<std::int64_t>(std::clamp(estimate(), 0.0, static_cast<double>(too_large_)));
  if (guess <= largest) {
    const std::int64_t stride = std::int64_t{1} << std::min(2 * undershots_++, 40);
    return std::min(largest + stride, middle);
  }
  if (guess < too_large_) return guess;
  if (!is_bounded) return high_;
  // A line that just missed is usually off by what fragments take. A flat one knew nothing.
  const bool has_slope = fitting_.back().allocated > fitting_.front().allocated;
  if (!has_slope || ++overshots_ > 2) return middle;
  return too_large_ - std::max<std::int64_t>(gap / (overshots_ == 1 ? 16 : 8), 1);
}

}  // namespace opmem::fit
