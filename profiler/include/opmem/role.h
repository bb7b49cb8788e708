#pragma once

#include <opmem/api.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace opmem {

/// What a block is for. The numbers are stored in traces.
enum class Role : std::uint8_t {
  kOther = 0,
  kParameter = 1,
  kBuffer = 2,
  kGradient = 3,
  kOptimizerState = 4,
  kActivation = 5,
  kInput = 6,
  kTemporary = 7,
};

/// "other", "parameter", "optimizer_state" and so on.
OPMEM_API std::string_view to_string(Role role);

/// The reverse. Throws std::invalid_argument, which lists the roles.
OPMEM_API Role parse_role(std::string_view name);

namespace detail {
inline constexpr std::size_t kRoles = 8;
}

}  // namespace opmem
