// Accounts for the gap between a device's live blocks and what the system reports.
#pragma once

#include <opmem/memory_view.h>

#include "query/attribution.h"

namespace opmem::report {

/// As far as `reserved`, at an instant for which the system's figure is unknown.
Reconciliation reconcile(const DeviceState& state, const replay::Ledger& ledger);

/// With the system's figure, at a sampled instant.
Reconciliation reconcile(const DeviceState& state, const replay::analyses::Sample& sample);

/// See MemoryView::peak_rss_gap.
std::optional<std::int64_t> peak_rss_gap(const DeviceState& cpu);

}  // namespace opmem::report
