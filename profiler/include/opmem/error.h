#pragma once

#include <opmem/api.h>

#include <stdexcept>

namespace opmem {

/// A file cannot be read or written. A bad argument is a std::invalid_argument, and a call at the
/// wrong time a std::logic_error.
class OPMEM_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace opmem
