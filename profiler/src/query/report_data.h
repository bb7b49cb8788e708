#pragma once

#include <opmem/report.h>

#include "replay/state.h"

namespace opmem::detail {

struct ReportData {
  replay::State state;                  // Finished.
  trace::Snapshot trace;                // What is left of the events that led to it.
  std::vector<Warning> trace_warnings;  // About the trace itself, so not recorded in it.
};

}  // namespace opmem::detail
