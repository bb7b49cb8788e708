#pragma once

#include <opmem/memory_view.h>

#include "replay/device_state.h"

namespace opmem::report {

/// Our own lines, at an instant for which the system's figure is unknown.
Reconciliation reconcile(const replay::DeviceState& state, c10_mem::Device device,
                         const replay::Ledger& ledger);

/// All the lines, at a sampled instant.
Reconciliation reconcile(const replay::DeviceState& state, c10_mem::Device device,
                         const replay::Sample& sample);

/// See MemoryView::peak_rss_gap.
std::optional<std::int64_t> peak_rss_gap(const replay::DeviceState& cpu);

}  // namespace opmem::report
