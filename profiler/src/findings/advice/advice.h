// Report::advice with what a screen needs beside it. Exported, privately, for the `opmem` program.
#pragma once

#include <opmem/report.h>

namespace opmem::report {

/// All texts are printable, and have no line break.
struct Advice {
  struct Row {
    Fix fix;
    std::string change;  // "batches of 2 with 4 accumulation steps, in place of 8"
    std::string cost;  // "nothing", "little", "31% more forward time". Empty if the changed results
                       // are all that it costs.
    std::string how;   // What to write, and why the results may change.
    bool keeps_results = false;
  };

  std::vector<Row> rows;
  /// Sentences for under the rows: why there are none, that the budget is out of reach, or that
  /// the step did not finish.
  std::vector<std::string> notes;
  /// An allocation failed and its step never finished, so each peak is only a lower bound.
  bool is_lower_bound = false;
  /// There is a budget, and the peak is within it once all rows are applied.
  bool meets_budget = false;
};

/// Replays the trace. Throws std::invalid_argument for a negative budget.
OPMEM_API Advice advise(const Report& report, c10_mem::Device device,
                        std::optional<std::int64_t> budget = {});

}  // namespace opmem::report
