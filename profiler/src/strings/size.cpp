#include <fmt/core.h>
#include <opmem/detail/size.h>

#include <cmath>
#include <regex>

#include "strings/strings.h"

namespace opmem::detail {

std::int64_t parse_size(const std::string& text, const std::string& option) {
  const auto refuse = [&](const char* cause) {
    return std::invalid_argument(fmt::format("{} '{}': {}", option, report::clip(text, 40), cause));
  };
  // A size pasted from a document may have a no-break space, or a narrow one, before its unit.
  const std::string gap = R"((?:\s|)"
                          "\u00a0|\u202f)*";
  const std::regex form(gap + R"(\+?((?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e\+?\d\d?)?))" + gap +
                            "(?:([kmgt])i?)?(?:b|bytes?)?" + gap,
                        std::regex::icase);
  constexpr std::size_t kLongest = 64;
  std::smatch parts;
  if (text.size() > kLongest || !std::regex_match(text, parts, form)) {
    throw refuse(text.find(',') != std::string::npos
                     ? "a comma may mean decimals or thousands: write 1.5G or 1500M"
                     : "write a size such as 2GiB, 1.5G, 512 MB or 1048576");
  }
  const std::size_t power =
      parts[2].matched
          ? std::string_view("kmgt").find(static_cast<char>(*parts[2].first | 0x20)) + 1
          : 0;
  const double number = std::stod(std::regex_replace(parts[1].str(), std::regex("_"), ""));
  const double bytes = std::ldexp(number, static_cast<int>(10 * power));
  constexpr double kLargest = 0x1p53;
  if (bytes > kLargest) throw refuse("that is more than 8 PiB");
  if (power == 0 && bytes != std::floor(bytes)) throw refuse("a fraction needs a unit, as in 1.5G");
  return static_cast<std::int64_t>(bytes);
}

}  // namespace opmem::detail
