// Sizes as people type them, for the command line and for Python. Private.
#pragma once

#include <opmem/api.h>

#include <cstdint>
#include <string>

namespace opmem::detail {

/// Reads "2GiB", "2 gb", "1.5G" or "1048576". Every unit has base 1024, as in opmem's tables.
/// Throws std::invalid_argument, which names `option`.
OPMEM_API std::int64_t parse_size(const std::string& text, const std::string& option);

}  // namespace opmem::detail
