// What keeps a report from being evidence, for `opmem check` and the test assertions. Private.
#pragma once

#include <opmem/report.h>

namespace opmem::detail {

/// What a gate is about to assert.
struct Claim {
  std::optional<c10_mem::Device> device = {};  ///< By default, all of them.
  bool is_limit = true;                        ///< "At most", as opposed to "exactly".
  bool of_scope = false;
  bool of_rss = false;
  bool of_child = false;  ///< Of a test's child process, which the test may end as it likes.
  bool of_modelled_bytes = false;  ///< The caller allows for what the virtual GPU leaves out.
};

/// The note of a process that ended badly: "exited with status 3".
inline constexpr const char* kFailureNote = "failure";
/// The type of the exception that a Python process died of.
inline constexpr const char* kExceptionNote = "exception";
/// Set if that exception is a MemoryError.
inline constexpr const char* kMemoryErrorNote = "memory_error";

/// One reason why figures prove nothing.
struct Doubt {
  enum class Kind : std::uint8_t {
    kWarning,
    kMemoryNotProfiled,
    kNoCpuMemory,  ///< The trace was imported from a file that lacks it.
    kProcessFailed,
    kOutOfMemory,  ///< `device` refused a request for `bytes`.
    // Only an assertion has the rest.
    kNoRowsOfDevice,
    kScopeNeverRan,
    kSeveralDevices,   ///< An exact figure could be of any of `used`.
    kChildUsesDevice,  ///< An exact figure could include the child's bytes on `device`, or not.
    kDeviceUnused,     ///< The memory is on `used`, and not on `device`.
  };

  Kind kind;
  Warning warning = {};
  std::string failure = {};  ///< The process's kFailureNote.
  bool is_memory_error = false;
  c10_mem::Device device = c10_mem::kCPU;
  std::int64_t bytes = 0;
  std::vector<c10_mem::Device> used = {};
  std::optional<std::int64_t> child = {};  ///< The pid, if it is about a child process.
};

/// Why the report cannot prove the claim, whatever its figures. Empty if it can.
OPMEM_API std::vector<Doubt> doubts(const Report& report, const Claim& claim);

/// A clause, such as "the process exited with status 3".
OPMEM_API std::string doubt_text(const Doubt& doubt);

/// Each warning kind that is known, with the verdicts that it makes unknown, in the manual's words.
OPMEM_API std::vector<std::pair<std::string, std::string>> verdict_table();

}  // namespace opmem::detail
