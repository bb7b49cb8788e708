#include <fmt/format.h>
#include <opmem/role.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "strings/strings.h"

namespace opmem {
namespace {

constexpr std::array<std::string_view, detail::kRoles> kNames = {
    "other",           "parameter",  "buffer", "gradient",
    "optimizer_state", "activation", "input",  "temporary"};

}  // namespace

std::string_view to_string(Role role) { return kNames.at(static_cast<std::size_t>(role)); }

Role parse_role(std::string_view name) {
  const auto* const found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) {
    throw std::invalid_argument(fmt::format("unknown role '{}': use one of {}",
                                            report::printable(name), fmt::join(kNames, ", ")));
  }
  return static_cast<Role>(found - kNames.begin());
}

}  // namespace opmem
