// Whether a figure keeps rising. docs/leaks.md summarises the rule.
#pragma once

#include <opmem/api.h>

#include <cstdint>
#include <span>

namespace opmem::report {

using Series = std::span<const std::int64_t>;

inline constexpr std::size_t kFewestSteps = 4;

/// The bytes that a site gains in a step, or 0 if it does not keep growing. `bytes` and `blocks`
/// have an entry for each of `steps`; `blocks` is empty where the trace lacks them.
OPMEM_API std::int64_t rate_of_site(Series steps, Series bytes, Series blocks);

/// The same for a figure that is never still, such as the resident set.
std::int64_t rate_through_noise(Series steps, Series bytes);

}  // namespace opmem::report
