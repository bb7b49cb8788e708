#pragma once

#include <c10_mem/detail/heap.h>

namespace opmem::record {

/// Writes a report of the malloc family to the profile that takes heap blocks.
void record_heap(const c10_mem::detail::HeapEvent& event) noexcept;

}  // namespace opmem::record
