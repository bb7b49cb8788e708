// `opmem report --follow`: keeps a report current until its job has ended.
#pragma once

#include <functional>

#include "cli/traces/traces.h"

namespace opmem::cli {

/// Shows `text_of` the traces, heaviest first, for as long as their job runs. Then returns them as
/// `load_traces` would.
Loaded follow(const std::vector<std::string>& paths,
              const std::function<std::string(const std::vector<Trace>&)>& text_of);

}  // namespace opmem::cli
