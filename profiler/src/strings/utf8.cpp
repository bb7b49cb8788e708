#include "strings/utf8.h"

#include <fmt/core.h>
#include <utf8proc.h>

namespace opmem::utf8 {

std::int32_t take_code_point(std::string_view& text) {
  const auto* const bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  utf8proc_int32_t code = 0;
  const auto length = utf8proc_iterate(bytes, static_cast<utf8proc_ssize_t>(text.size()), &code);
  text.remove_prefix(length > 0 ? length : 1);
  return length > 0 ? code : -bytes[0];
}

std::string make_valid(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const char* const start = text.data();
    if (const std::int32_t code = take_code_point(text); code < 0) {
      valid += fmt::format("\\x{:02x}", -code);
    } else {
      valid.append(start, text.data());
    }
  }
  return valid;
}

}  // namespace opmem::utf8
