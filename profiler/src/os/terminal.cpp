#include "os/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <cstring>

namespace opmem::os {

std::optional<std::size_t> terminal_width() noexcept {
  if (const char* const given = std::getenv("COLUMNS")) {
    std::size_t columns = 0;
    std::from_chars(given, given + std::strlen(given), columns);
    if (columns != 0) return columns;
  }
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    winsize size{};
    if (ioctl(stream, TIOCGWINSZ, &size) == 0 && size.ws_col != 0) return size.ws_col;
  }
  return std::nullopt;
}

}  // namespace opmem::os
