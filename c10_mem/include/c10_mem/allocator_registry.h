#pragma once

#include <c10_mem/allocator.h>

namespace c10_mem {

/// The allocator registered for `device`; for the CPU that is cpu_allocator() until one is set.
/// Throws std::runtime_error if there is none.
C10_MEM_API Allocator& get_allocator(Device device);

/// Registers `allocator`, which must outlive its registration, for its own device.
C10_MEM_API void set_allocator(Allocator& allocator);

/// Undoes set_allocator.
C10_MEM_API void reset_allocator(Device device) noexcept;

}  // namespace c10_mem
