// How a process under `opmem run` records the way that it ends. Private.
#pragma once

#include <opmem/api.h>

#include <cstdint>
#include <string_view>

namespace opmem::detail {

/// The process did not finish its work. `how` follows "the process", as "died of ValueError" does.
OPMEM_API void note_failure(std::string_view how) noexcept;

/// Records a non-zero status if this process is the command itself. Its children may be helpers,
/// such as grep, for which that is normal.
OPMEM_API void note_exit(int status) noexcept;

/// The process is about to replace itself, or has failed to. Its trace reads as finished meanwhile.
OPMEM_API void set_exiting(bool leaving) noexcept;

/// Treats SIGTERM from the process `owner` as a normal exit, as for a pool's worker. The signal's
/// current action must terminate the process, and still does.
OPMEM_API void expect_termination(std::int64_t owner) noexcept;

}  // namespace opmem::detail
