#pragma once

#include <opmem/role.h>

#include <array>

namespace opmem::replay::analyses {

/// A figure for each role.
struct ByRole {
  std::array<std::int64_t, detail::kRoles> values = {};

  std::int64_t& operator[](Role role) { return values[static_cast<std::size_t>(role)]; }
  std::int64_t operator[](Role role) const { return values[static_cast<std::size_t>(role)]; }

  /// A role's field is its number plus 1, so a new role is a new field.
  void fields(auto& field) {
    for (std::size_t role = 0; role < values.size(); ++role)
      field(static_cast<int>(role) + 1, values[role]);
  }
};

}  // namespace opmem::replay::analyses
