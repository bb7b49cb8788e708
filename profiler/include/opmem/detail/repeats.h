// What adapters say of the work that a program repeats, for growth. Private, like adapter.h.
#pragma once

#include <opmem/api.h>

#include <string_view>

namespace opmem::adapter {

/// This thread is about to run a model or a compiled function. Where nothing else marks steps, the
/// calls of one of these do. A call inside a module's is passed over.
OPMEM_API void begin_call(std::string_view name) noexcept;

/// A compiler has just made one more version of a function.
OPMEM_API void count_compilation(std::string_view name) noexcept;

}  // namespace opmem::adapter
