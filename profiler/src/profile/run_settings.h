// What `opmem run` and the processes beneath it tell each other.
#pragma once

namespace opmem::profile::run_settings {

// The environment.
inline constexpr const char* kFolder = "OPMEM_RUN_DIR";
inline constexpr const char* kSwitches = "OPMEM_RUN_OPTIONS";    // See detail::switch_names.
inline constexpr const char* kHeapThreshold = "OPMEM_RUN_HEAP";  // In bytes; unset without --heap.
inline constexpr const char* kMaxTraceBytes = "OPMEM_RUN_MAX_TRACE";
inline constexpr const char* kRun = "OPMEM_RUN_ID";  // "NANOSECONDS-PID", of `opmem run` itself.
inline constexpr const char* kCommand = "OPMEM_RUN_COMMAND";  // Truncated if it is long.
/// Where `opmem run` offers to replay traces: see handover/slots.h.
inline constexpr const char* kReplayTable = "OPMEM_RUN_REPLAY";
/// Set in a trial of `opmem fit`, which reports a failed allocation itself.
inline constexpr const char* kTrial = "OPMEM_RUN_TRIAL";
/// Set for a gate's child processes, which are to print nothing of opmem's.
inline constexpr const char* kQuiet = "OPMEM_RUN_QUIET";

// The notes in each trace.
inline constexpr const char* kRunNote = "run";
inline constexpr const char* kCommandNote = "run_command";
inline constexpr const char* kLocalRanksNote = "local_ranks";  // How many this host should have.

/// The ending of a text file that says why its folder's traces are not the whole run.
inline constexpr const char* kIncomplete = ".incomplete";

}  // namespace opmem::profile::run_settings
