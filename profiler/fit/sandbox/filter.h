#pragma once

#include <cstdint>

namespace opmem::sandbox {

/// Shorter writes are not looked at for zeros.
inline constexpr std::uint32_t kLeastSparseWrite = 64 << 10;

/// From now on, in this process and all that it starts, the calls that name a file, an address or
/// another process stop for the tracer. With no tracer they fail. Throws std::system_error.
void install_filter();

}  // namespace opmem::sandbox
