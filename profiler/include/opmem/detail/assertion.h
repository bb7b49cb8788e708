// One assertion about bytes, as `assert_memory`, pytest's marker and the matchers make it. Private.
#pragma once

#include <opmem/detail/doubts.h>

namespace opmem::detail {

struct Assertion {
  std::int64_t Totals::*figure = &Totals::peak;
  std::int64_t expected = 0;
  bool is_limit = false;  ///< "At most", as opposed to "exactly".
  /// If unset, a limit or a zero applies to each device, and any other figure to the only device
  /// that was used.
  std::optional<c10_mem::Device> device = {};
  std::optional<std::string> scope = {};
  std::vector<c10_mem::Device> exempt = {};  ///< Devices that have an assertion of their own.
};

struct Verdict {
  struct Miss {
    c10_mem::Device device;
    std::int64_t bytes = 0;
    std::optional<std::size_t> child = {};  ///< Set if the figure is a child process's.
  };
  std::vector<Miss> misses;
  std::vector<Doubt> doubts;

  bool holds() const { return misses.empty() && doubts.empty(); }
};

/// `children` are the processes that worked for the report's own meanwhile. A limit holds for each.
OPMEM_API Verdict judge(const Report& report, const Assertion& assertion,
                        std::span<const Report> children = {});

}  // namespace opmem::detail
