// Shows one text after another: in place on a terminal, and else in turn, ever less often.
#pragma once

#include <chrono>
#include <string>

namespace opmem::cli {

/// It changes no mode of the terminal, so a signal may end the program at any time.
class FollowScreen {
 public:
  /// Whether it is time for another text. A log gets one for each tenth of its age, or each minute.
  bool is_due() const;
  void show(const std::string& text);
  /// Makes room for the closing report.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point began_ = Clock::now();
  Clock::time_point next_ = began_;
  std::string shown_;
  std::size_t lines_ = 0;  // Those on the terminal that are ours.
};

}  // namespace opmem::cli
