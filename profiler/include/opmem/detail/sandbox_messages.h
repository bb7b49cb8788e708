// How a process on the virtual GPU talks to its sandbox. Private. _sandbox.py has Python's side.
//
// A message is a call of access() on a path that cannot exist, so outside a sandbox it does
// nothing.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>

namespace opmem::detail::sandbox_messages {

inline constexpr std::string_view kPrefix = "/dev/null/opmem ";
inline constexpr std::string_view kKeep = "keep ";        // PATH
inline constexpr std::string_view kHolds = "holds ";      // PATH. Fails if a write there is real.
inline constexpr std::string_view kRefused = "refused ";  // HOST, a line break, the program's LINE
inline constexpr std::string_view kUpload = "upload ";    // WHERE TO, a line break, the LINE
/// From the only process. kRewind then ends all others, and undoes their changes to files.
inline constexpr std::string_view kMark = "mark";
inline constexpr std::string_view kRewind = "rewind";
/// A MOMENT's name follows the first two. See fit/sandbox/files/shelf.h.
inline constexpr std::string_view kNote = "note ";
inline constexpr std::string_view kSetAside = "aside ";
inline constexpr std::string_view kBringBack = "back";
inline constexpr std::string_view kHello = "hello";

/// Returns whether a sandbox received it.
inline bool send(std::string_view kind, std::string_view text = {}) {
  const int error = errno;
  const bool was_heard = access(std::string(kPrefix).append(kind).append(text).c_str(), F_OK) == 0;
  errno = error;
  return was_heard;
}

/// What is written at this path from now on is opmem's own output, and reaches the real file.
inline void keep(std::string_view path) { send(kKeep, path); }

}  // namespace opmem::detail::sandbox_messages
