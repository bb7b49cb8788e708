#pragma once

#include <opmem/report.h>

#include "replay/state.h"

namespace opmem::detail {

struct ReportData {
  replay::State state;                  // Finished.
  trace::Snapshot trace;                // The events that are still kept.
  std::vector<Warning> trace_warnings;  // About the trace itself, so not recorded in it.
};

}  // namespace opmem::detail
