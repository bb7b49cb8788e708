// MemoryView::text, and the parts that the summary shares with it.
#pragma once

#include "query/attribution.h"
#include "query/holders.h"
#include "query/peak_within.h"
#include "render/text/layout.h"

namespace opmem::report {

/// "linear" for "aten::linear", without the autograd engine's prefix, and printable.
std::string short_op(std::string_view op);

/// " in step 2, backward, LogSoftmaxBackward0 (gpt.py:30)". A brief one has the line or the op.
std::string when_text(const When& when, bool is_brief = false);

/// "activation 746.0 | parameter 162.0 MiB".
std::string shares(const Breakdown& parts, const Unit& unit);

/// The view's roles; none if all its blocks are "other".
Breakdown known_roles(const MemoryView& view);

/// "12.0 MiB is from malloc", for the CPU under `--heap`. Else empty.
std::string heap_text(const State& state, const MemoryView& view);

/// The lines on what the device holds beside tensors, and on where the figures are from.
std::string beyond_tensors(const State& state, const MemoryView& view);

/// The lines between a view's heading and its rows.
std::string view_lines(const State& state, const MemoryView& view);

/// The table of holders that MemoryView::text has.
std::string usual_rows(const MemoryView& view, const BlockCounts& counts = {});

/// "cpu live 3.00 MiB in 2 blocks".
std::string live_heading(const MemoryView& live);

/// Whole views, around the given table of holders.
std::string live_view_text(const State& state, const MemoryView& live, const std::string& rows);
std::string peak_view_text(const State& state, const MemoryView& peak, const std::string& rows);
std::string peak_view_text(const State& state, const PartPeak& peak, const std::string& rows);

}  // namespace opmem::report
