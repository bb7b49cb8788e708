#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace opmem::replay {

/// Removes and returns the first code point of a text that is not empty. A byte that starts none
/// is removed alone, and returned negated.
std::int32_t take_code_point(std::string_view& text);

/// The text with each invalid byte spelled "\xNN", so that every output can hold it.
std::string valid_utf8(std::string_view text);

}  // namespace opmem::replay
