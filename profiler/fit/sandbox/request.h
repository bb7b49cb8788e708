// A system call of the program's, stopped before the kernel has looked at it.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

namespace opmem::sandbox {

struct Call {
  long number = 0;
  std::array<std::uint64_t, 6> arguments{};

  bool operator==(const Call&) const = default;
  int descriptor(int index) const { return static_cast<int>(arguments.at(index)); }
};

/// A thread of the program. Methods throw the error that its call is to get.
struct Thread {
  pid_t id;
  pid_t process;

  void read(std::uint64_t address, void* into, std::size_t size) const;
  void write(std::uint64_t address, const void* from, std::size_t size) const;
  template <class Value>
  Value read(std::uint64_t address) const {
    Value value{};
    read(address, &value, sizeof value);
    return value;
  }
  std::string read_path(std::uint64_t address) const;

  /// Its entry for a descriptor under /proc. AT_FDCWD is the working folder.
  std::string link_of(int descriptor) const;
  /// Where that leads: a path, or a name such as "socket:[1234]".
  std::string location_of(int descriptor) const;
  /// A descriptor's "pos", or its "flags".
  std::int64_t position_of(int descriptor) const;
  int flags_of(int descriptor) const;
  /// The process that a descriptor stands for: a pidfd, or its folder in /proc.
  pid_t process_at(int descriptor) const;
  mode_t umask() const;
  std::string executable() const;
};

/// The process that a thread belongs to.
pid_t process_of(pid_t thread);

/// Room in the program's memory for one call's new arguments.
inline constexpr std::size_t kStagingBytes = std::size_t{256} << 10;

/// Thrown by `stage` if the process has no such room yet. It is then given some, and makes the call
/// again, so what was done for the call so far must bear repeating.
struct NeedsStaging {};

struct Request {
  Thread thread;
  Call call;  ///< The kernel gets it as it is left here.
  /// If set, the call is not made, and returns this. An error is a negative errno.
  std::optional<long> result = {};
  /// If set, it gets the kernel's result, and gives the program's.
  std::function<long(long)> on_return = {};
  /// `call` is one to make first. The program's own is then made again.
  bool is_preliminary = false;

  std::uint64_t staging = 0;
  std::size_t staged = 0;

  /// Copies bytes into the program's memory for as long as the call lasts, and gives their address.
  std::uint64_t stage(const void* bytes, std::size_t size);
  std::uint64_t stage(const std::string& text) { return stage(text.c_str(), text.size() + 1); }

  /// For a call that was done on the program's behalf: moves the descriptor's position, which only
  /// the program can do, and returns `count`.
  void finish_at(int descriptor, std::int64_t position, long count);
};

}  // namespace opmem::sandbox
