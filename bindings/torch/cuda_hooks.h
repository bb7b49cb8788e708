// PyTorch's CUDA caching allocator. The slot gives block sizes and totals; the allocator's trace
// hook, which fires just before on the same thread, adds requested sizes and segments.
#pragma once

#include <c10_mem/device.h>

#include <cstddef>
#include <cstdint>

namespace opmem::torch_adapter {

/// Attaches the trace hook, for good. Does nothing before CUDA has started. Must not be called
/// from inside the allocator.
void attach_cuda_hooks() noexcept;

/// The same, if CUDA memory has been reported since the last try. Costs one load otherwise.
void attach_cuda_hooks_if_due() noexcept;

/// The allocator has gone on unwatched.
void forget_cuda_totals() noexcept;

/// A report from the slot. `change` is negative for a free, and 0 for the totals alone.
void report_cuda_block(const void* address, std::int64_t change, std::size_t in_use,
                       std::size_t reserved, c10_mem::Device device) noexcept;

}  // namespace opmem::torch_adapter
