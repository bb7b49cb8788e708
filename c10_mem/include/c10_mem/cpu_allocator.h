#pragma once

#include <c10_mem/allocator.h>

namespace c10_mem {

/// The least alignment of cpu_allocator()'s blocks: a cache line, and enough for AVX-512.
inline constexpr std::size_t kCpuAlignment = 64;

/// Aligned memory from the C library. It is never destroyed, so static objects may use it.
C10_MEM_API Allocator& cpu_allocator();

}  // namespace c10_mem
