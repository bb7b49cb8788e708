#pragma once

#include <opmem/report.h>

#include "render/exports/json_text.h"

namespace opmem::exports {

/// The document that docs/files.md describes, less the retainers and the advice, which the
/// page has in a form of its own.
Json json_document(const Report& report);

}  // namespace opmem::exports
