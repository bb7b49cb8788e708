// An owned file descriptor, and errno as an exception.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace opmem::os {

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

}  // namespace opmem::os
