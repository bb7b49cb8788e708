// How adapters report repeated work, which growth detection uses. Private, like adapter.h.
#pragma once

#include <opmem/api.h>

#include <string_view>

namespace opmem::adapter {

/// This thread is about to run a model or a compiled function. If nothing else marks steps, these
/// calls do. Calls nested in a module's call are ignored.
OPMEM_API void begin_call(std::string_view name) noexcept;

/// A compiler has just made one more version of a function.
OPMEM_API void count_compilation(std::string_view name) noexcept;

}  // namespace opmem::adapter
