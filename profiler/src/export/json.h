#pragma once

#include "export/json_text.h"
#include "report/report_data.h"

namespace opmem::exports {

/// The document that docs/exports.md describes.
Json json_document(const detail::ReportData& data);

}  // namespace opmem::exports
