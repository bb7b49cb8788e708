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

/// The reasons why the report cannot prove the claim, whatever its figures. Empty if it can.
OPMEM_API std::vector<std::string> doubts(const Report& report, const Claim& claim);

/// Each warning kind that is known, with the verdicts that it makes unknown, in the manual's words.
OPMEM_API std::vector<std::pair<std::string, std::string>> verdict_table();

}  // namespace opmem::detail
