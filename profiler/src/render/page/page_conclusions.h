#pragma once

#include "render/exports/json.h"

namespace opmem::exports {

/// A brief process has no fixes, which would take a pass over its trace.
enum class Extent { kWhole, kBrief };

/// Adds what the summary says to a JSON document, for the page alone.
void add_conclusions(const Report& report, Extent extent, Json& document);

}  // namespace opmem::exports
