// How a process under `opmem run` tells its trace of the way that it ends. Private.
#pragma once

#include <opmem/api.h>

#include <cstdint>
#include <string_view>

namespace opmem::detail {

/// The process did not finish its work. `how` follows "the process", as "died of ValueError" does.
OPMEM_API void note_failure(std::string_view how) noexcept;

/// Notes a status other than 0 if this process is the command itself. Its children may be helpers,
/// such as grep, whose status is an answer.
OPMEM_API void note_exit(int status) noexcept;

/// The process is about to replace itself, or has failed to. Its trace reads as finished meanwhile.
OPMEM_API void set_leaving(bool leaving) noexcept;

/// A SIGTERM from the process `owner` is this one's ordinary end, as for a pool's worker. The
/// signal's present action must end the process, and still does.
OPMEM_API void expect_termination(std::int64_t owner) noexcept;

}  // namespace opmem::detail
