// Stands in for torch's CPU allocator, which lets us see every thread.
#pragma once

#include <c10/core/Allocator.h>

namespace opmem::torch_adapter {

/// Does nothing if it is installed, and warns if the program has an allocator of its own.
void install_cpu_wrapper();
void remove_cpu_wrapper() noexcept;

/// Makes an older block of torch's own allocator report its free. False for any other's block.
bool watch_free(c10::DataPtr& block) noexcept;

}  // namespace opmem::torch_adapter
