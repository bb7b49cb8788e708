#include "report/warnings.h"

#include <fmt/core.h>

namespace opmem::report {

std::vector<Warning> warnings(const detail::ReportData& data) {
  const replay::State& state = data.state;
  std::vector<Warning> all = data.trace_warnings;
  const auto add = [&](const std::string& kind, std::int64_t count, const std::string& message) {
    if (count == 1) all.push_back({kind, message});
    if (count > 1) all.push_back({kind, fmt::format("{} ({} times)", message, count)});
  };

  const replay::Anomalies& seen = state.anomalies;
  add("unknown_free", seen.unknown_frees,
      "a block of unknown size from before the profile was freed: freed and net bytes leave it "
      "out");
  add("double_free", seen.double_frees,
      "a block was freed twice, or its address was reused unreported: the second free is ignored");
  add("missed_free", seen.missed_frees,
      "a block was allocated at the address of a live one, whose free was never reported: the "
      "peak may be too high");
  add("unseen_block", seen.unseen_blocks,
      "a model's tensor was allocated during the profile without a report: it is left out");
  add("overlapping_scopes", seen.overlapping_scopes,
      "a scope ended before one that began inside it, as coroutines do: bytes go to the scope "
      "that began last");
  add("missing_events", seen.skipped_tickets,
      "an event is missing from the trace: it was being written when the process died");
  add("too_many_rows", state.tree.overflowed ? 1 : 0,
      "there are more than 262,144 distinct call paths or allocation sites: later ones lose their "
      "shapes, stack, module and tag, and past twice that many they share '[other]'");
  for (const auto& [kind, warning] : state.warnings) add(kind, warning.count, warning.message);
  return all;
}

}  // namespace opmem::report
