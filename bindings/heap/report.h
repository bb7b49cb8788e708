// What the preloaded functions share. All of it may run before this library's constructor.
#pragma once

#include <c10_mem/detail/heap.h>
#include <dlfcn.h>

namespace opmem::heap {

using c10_mem::detail::HeapEvent;

/// The next definition of a function that we interpose.
template <class Function>
Function* hidden(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

bool is_recording() noexcept;
/// Whether it is safe to record from inside the malloc family, too.
bool is_recording_blocks() noexcept;
/// Smaller blocks are left out.
std::size_t threshold() noexcept;
/// Leaves errno alone.
void report(const HeapEvent& event) noexcept;

}  // namespace opmem::heap
