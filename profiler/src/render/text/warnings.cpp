#include "render/text/warnings.h"

#include <fmt/core.h>

namespace opmem::report {

std::vector<Warning> warnings(const detail::ReportData& data) {
  const replay::State& state = data.state;
  std::vector<Warning> all = data.trace_warnings;
  const auto add = [&](const std::string& kind, std::int64_t count, const std::string& message) {
    if (count == 1) all.push_back({kind, message});
    if (count > 1) all.push_back({kind, fmt::format("{} ({} times)", message, count)});
  };

  const replay::Anomalies& seen = state.process.anomalies;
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
      "a scope ended before one that began inside it: bytes go to the scope "
      "that began last");
  add("missing_events", seen.skipped_tickets,
      "an event is missing from the trace: it was being written when the process died");
  if (state.tree().lost_places) {
    add("too_many_rows", 1,
        "there are too many distinct call paths or allocation sites: later ones lose their shapes, "
        "stack, module and tag, and the last share '[other]'");
  } else if (state.tree().lost_shapes) {
    add("too_many_rows", 1,
        "there are more than 262,144 distinct call paths: later ops lose their input shapes. "
        "Lines, modules and bytes are still exact");
  }
  add("wrong_size_free", seen.wrong_size_frees,
      "a block was freed with another size than its own, and that block alone counts as freed: to "
      "free all the blocks of an arena, report a range");
  add("unknown_record", state.decoder.skipped == 0 ? 0 : 1,
      "the trace is from a later opmem, and holds records that this one skips: upgrade opmem");

  auto recorded = state.process.warnings;
  replay::RecordedWarning& borrowed = recorded["borrowed_memory"];
  borrowed.count += seen.borrowed_blocks;
  borrowed.message =
      "a model's tensor borrows memory that the profile did not see made, such as a mapped file: "
      "it counts from the profile's start to its end, even if it is dropped";
  for (const auto& [kind, warning] : recorded) add(kind, warning.count, warning.message);
  return all;
}

}  // namespace opmem::report
