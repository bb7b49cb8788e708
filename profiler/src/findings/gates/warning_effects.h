// Which claims each kind of warning makes inconclusive.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace opmem::report {

enum class Affects : std::uint8_t {
  kAll,
  kLimits,
  kAllButRss,
  kCpuBytes,
  kCudaBytes,
  kLimitsOfScope,
  kNone,
};

struct WarningEffect {
  Affects affects;
  std::vector<std::string_view> kinds;
};

/// docs/coverage.md has the same table. A kind that is not here affects all claims.
const std::vector<WarningEffect>& warning_effects();

}  // namespace opmem::report
