#pragma once

#include <opmem/report.h>

#include "export/json_text.h"

namespace opmem::exports {

/// The document that docs/exports.md describes.
Json json_document(const Report& report);

}  // namespace opmem::exports
