// The one rule that tells the user's own code from that of libraries. Private.
#pragma once

#include <opmem/api.h>

#include <span>
#include <string>
#include <string_view>

namespace opmem::detail {

/// Whether a source file is in an installed package or Python's standard library, is generated
/// code, or starts with one of `prefixes`: the library folders that no path gives away.
OPMEM_API bool is_library_file(std::string_view file, std::span<const std::string> prefixes);

/// "torch/nn/functional.py" for that file in site-packages. Empty if it is in no installed package.
OPMEM_API std::string_view path_in_package(std::string_view file);

}  // namespace opmem::detail
