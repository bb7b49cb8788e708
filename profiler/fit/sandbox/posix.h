// Small wrappers of the system's calls, for the sandbox's files.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <system_error>
#include <utility>

namespace opmem::sandbox {

/// While a call of the program's is handled, this becomes that call's error.
[[noreturn]] inline void fail(int error) {
  throw std::system_error(error, std::generic_category());
}

template <class Result>
Result checked(Result result) {
  if (result < 0) fail(errno);
  return result;
}

class Descriptor {
 public:
  Descriptor() = default;
  /// Throws errno if the number is negative.
  explicit Descriptor(int number) : number_(checked(number)) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

 private:
  int number_ = -1;
};

/// Makes a forked child a background process: it leaves the terminal's session, blocks every
/// signal, and closes all descriptors but these.
void detach(std::initializer_list<int> kept);

/// Replaces a regular file's bytes and mode with another's. Holes stay holes.
void copy_contents(const std::string& from, const std::string& to);

/// Whether `path` is `folder`, or lies inside it. Both are absolute and normal.
bool is_within(std::string_view path, std::string_view folder);

}  // namespace opmem::sandbox
