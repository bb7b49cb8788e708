#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace opmem::utf8 {

/// Removes and returns the first code point of a text that is not empty. A byte that starts none
/// is removed alone, and returned negated.
std::int32_t take_code_point(std::string_view& text);

/// The text with each invalid byte spelled "\xNN", so that every output can hold it.
std::string make_valid(std::string_view text);

}  // namespace opmem::utf8
