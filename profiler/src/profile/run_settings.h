// The environment through which `opmem run` sets up every process beneath it.
#pragma once

namespace opmem::profile::run_settings {

inline constexpr const char* kFolder = "OPMEM_RUN_DIR";
inline constexpr const char* kFlags =
    "OPMEM_RUN_FLAGS";  // The command's own, as in "--stack --no-ops".
inline constexpr const char* kHeapThreshold = "OPMEM_RUN_HEAP";  // In bytes; unset without --heap.
inline constexpr const char* kMaxTraceBytes = "OPMEM_RUN_MAX_TRACE";

}  // namespace opmem::profile::run_settings
