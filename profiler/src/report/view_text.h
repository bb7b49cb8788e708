#pragma once

#include "report/holders.h"

namespace opmem::report {

/// "linear" for "aten::linear", without the autograd engine's prefix, and printable.
std::string short_op(std::string_view op);

/// All of a printed view but its first line.
std::string view_text(const MemoryView& view, std::optional<std::int64_t> heap_threshold,
                      const BlockCounts& counts = {});

}  // namespace opmem::report
