#pragma once

#include "query/holders.h"
#include "render/text/layout.h"

namespace opmem::report {

/// One line of a printed view.
std::string labelled(std::string_view label, const std::string& text);

/// "linear" for "aten::linear", without the autograd engine's prefix, and printable.
std::string short_op(std::string_view op);

/// "activation 746.0 | parameter 162.0 MiB".
std::string shares(const Breakdown& parts, const Unit& unit);

/// The view's roles; none if all its blocks are "other".
Breakdown known_roles(const MemoryView& view);

/// Of a printed view's lines, those on what else the device holds, and on where figures are from.
std::string beyond_tensors(const MemoryView& view, std::optional<std::int64_t> heap_threshold);

/// All of a printed view but its first line.
std::string view_text(const MemoryView& view, std::optional<std::int64_t> heap_threshold,
                      const BlockCounts& counts = {});

}  // namespace opmem::report
