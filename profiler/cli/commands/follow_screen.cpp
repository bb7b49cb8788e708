#include "cli/commands/follow_screen.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <system_error>
#include <utility>

#include "strings/strings.h"

namespace opmem::cli {
namespace {

std::optional<winsize> redrawable_window() {
  const char* const kind = std::getenv("TERM");
  if (isatty(STDOUT_FILENO) == 0 || (kind != nullptr && std::string_view(kind) == "dumb")) {
    return std::nullopt;
  }
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  if (size.ws_row < 3 || size.ws_col < 10) size = {24, 80, 0, 0};
  return size;
}

std::string erasure_of(std::size_t lines) {
  return lines == 0 ? "" : fmt::format("\r\033[{}A\033[J", lines);
}

void print_at_once(const std::string& text) {
  fmt::print("{}", text);
  if (std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot print");
}

}  // namespace

bool FollowScreen::is_due() const { return Clock::now() >= next_; }

void FollowScreen::show(const std::string& text) {
  if (text == shown_) return;
  const std::optional<winsize> window = redrawable_window();
  if (!window) {
    print_at_once((shown_.empty() ? "" : "\n") + text);
    const Clock::time_point now = Clock::now();
    next_ = now + std::min<Clock::duration>((now - began_) / 10, std::chrono::minutes(1));
  } else {
    // A line that wraps or scrolls off the screen could not be erased later.
    std::string fitted = erasure_of(std::exchange(lines_, 0));
    std::istringstream lines(text);
    for (std::string line; lines_ + 1 < window->ws_row && std::getline(lines, line); ++lines_) {
      const bool is_cut = lines_ + 2 == window->ws_row && lines.peek() != EOF;
      fitted += report::clip(is_cut ? "(a taller window shows more)" : line, window->ws_col) + '\n';
    }
    print_at_once(fitted);
  }
  shown_ = text;
}

void FollowScreen::clear() {
  if (!shown_.empty()) print_at_once(lines_ == 0 ? "\n" : erasure_of(std::exchange(lines_, 0)));
  shown_.clear();
}

}  // namespace opmem::cli
