// Chooses the values that `opmem fit --largest` tries. Memory is nearly linear in most of them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace opmem::fit {

class LargestSearch {
 public:
  /// `room` is the most bytes that may be reserved.
  LargestSearch(std::int64_t low, std::int64_t high, std::int64_t room)
      : low_(low), high_(high), room_(room), too_large_(high + 1) {}

  /// Nothing once a value fits and the next does not, or an end of the range decides.
  std::optional<std::int64_t> next();
  void fits(std::int64_t value, std::int64_t allocated, std::int64_t reserved);
  void does_not_fit(std::int64_t value) { too_large_ = value; }

 private:
  struct Point {
    double value;
    double allocated;
    double reserved;
  };

  /// Where the line through what has fitted meets the card's end.
  double estimate() const;

  std::int64_t low_;
  std::int64_t high_;
  std::int64_t room_;
  std::int64_t too_large_;      // The least that is known not to fit, or just past the range.
  std::vector<Point> fitting_;  // Rising.
  // How often the estimate has been no higher than what fits, and no lower than what does not.
  int undershots_ = 0;
  int overshots_ = 0;
  std::vector<std::int64_t> gaps_;  // Between the two bounds, at each choice since both were run.
};

}  // namespace opmem::fit
