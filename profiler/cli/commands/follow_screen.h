// Shows successive reports: redrawn in place on a terminal, otherwise appended at growing
// intervals.
#pragma once

#include <chrono>
#include <string>

namespace opmem::cli {

/// It changes no mode of the terminal, so a signal may end the program at any time.
class FollowScreen {
 public:
  /// Whether to show another report. In a log, the interval is a tenth of the time so far, up to a
  /// minute.
  bool is_due() const;
  void show(const std::string& text);
  /// Makes room for the closing report.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point began_ = Clock::now();
  Clock::time_point next_ = began_;
  std::string shown_;
  std::size_t lines_ = 0;  // How many lines of the terminal we have drawn.
};

}  // namespace opmem::cli
