#pragma once

#include <cstdint>

namespace opmem::os {

/// Calls `callback` in a signal handler when the process `sender` sends SIGTERM, and then takes
/// the signal's earlier action. If it returns false it is called again shortly. If it blocks, the
/// action is taken all the same.
void before_termination(std::int64_t sender, bool (*callback)() noexcept) noexcept;

/// Whether `callback` is running. It may have interrupted malloc.
bool is_terminating() noexcept;

}  // namespace opmem::os
