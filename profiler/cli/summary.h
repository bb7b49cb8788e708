// What `report` and `run` print.
#pragma once

#include "traces.h"

namespace opmem::cli {

enum class Detail { kShort, kFull };

/// The processes side by side, if there are several, and then the heaviest.
std::string summary(const std::vector<Trace>& traces, Detail detail);

/// What a process that did not stop held, and what was growing.
std::string post_mortem(const Trace& trace);

}  // namespace opmem::cli
