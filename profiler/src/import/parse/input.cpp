#include "import/parse/input.h"

#include <fmt/core.h>

namespace opmem::imports {

bool Input::fill(std::size_t count) {
  constexpr std::size_t kWindow = std::size_t{1} << 16;
  // No progress for the first read: the file may turn out to be an opmem trace.
  if (filled_ != 0) progress_(file_.share_read());
  std::size_t held = end_ - next_;
  if (held != 0) std::memmove(window_.data(), next_, held);
  window_.resize(std::max({window_.size(), count, kWindow}));
  while (held < count) {
    const std::size_t added = file_.read(std::as_writable_bytes(std::span(window_).subspan(held)));
    if (added == 0) break;
    held += added;
    filled_ += added;
  }
  next_ = window_.data();
  end_ = next_ + held;
  if (filled_ > kMaxBytes) {
    throw trace::FormatError(fmt::format("it is larger than {} GiB", kMaxBytes >> 30));
  }
  return held >= count;
}

void Input::fail_at_end() const {
  throw trace::FormatError(fmt::format("it is cut short, after {} bytes", filled_));
}

}  // namespace opmem::imports
