#pragma once

#include <cstdint>
#include <string>

namespace opmem::cli {

/// Reads "2GiB", "2 gb", "1.5G" or "1048576". Every unit has base 1024, as in opmem's tables.
/// Throws std::invalid_argument, which names `option`.
std::int64_t parse_size(const std::string& text, const std::string& option);

}  // namespace opmem::cli
