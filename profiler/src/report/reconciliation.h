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

}  // namespace opmem::report
