#pragma once

#include <opmem/report.h>

#include "render/exports/json_text.h"

namespace opmem::exports {

/// The document that docs/files.md describes.
Json json_document(const Report& report);

}  // namespace opmem::exports
