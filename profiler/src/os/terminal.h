// Exported, privately, for the `opmem` program.
#pragma once

#include <opmem/api.h>

#include <cstddef>
#include <optional>

namespace opmem::os {

/// In columns: COLUMNS if it is set, else that of the terminal of standard output or error.
OPMEM_API std::optional<std::size_t> terminal_width() noexcept;

}  // namespace opmem::os
