#include <opmem/detail/doubts.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/switches.h>

#include <algorithm>

#include "findings/gates/warning_effects.h"
#include "findings/out_of_memory/failures.h"
#include "query/report_data.h"

namespace opmem::report {

const std::vector<WarningEffect>& warning_effects() {
  static const std::vector<WarningEffect> effects = {
      {Affects::kAll,
       {"no_stop_record", "missing_events", "damaged_trace", "trace_ended_early", "unknown_record",
        "lost_events", "forked"}},
      {Affects::kLimits,
       {"still_running", "ended_at_save", "double_free", "bad_size", "earlier_events_missing"}},
      {Affects::kAllButRss,
       {"adapter_failed", "torch_profiler_active", "unsupported_device", "no_plan",
        "execution_failed", "missed_free", "wrong_size_free", "unseen_block", "incomplete_history",
        "no_addresses"}},
      {Affects::kCpuBytes, {"foreign_allocator", "pinned_memory_unseen", "failed_resize"}},
      {Affects::kCudaBytes, {"cuda_allocator_unseen", "cuda_hooks_missing", "not_modelled"}},
      {Affects::kLimitsOfScope,
       {"overlapping_scopes", "scope_ended_twice", "concurrent_functions", "too_many_names",
        "too_many_rows"}},
      {Affects::kNone,
       {"unknown_free", "borrowed_memory", "trace_not_written", "clipped", "lost_label",
        "tag_closed_elsewhere", "roles_incomplete", "reads_unseen", "no_stacks", "no_retainers",
        "stale_lines", "not_in_file", "older_sizes_unknown", "cuda_pools_unknown", "guess"}},
  };
  return effects;
}

}  // namespace opmem::report

namespace opmem::detail {
namespace {

bool includes(report::Affects affects, const Claim& claim) {
  const auto is_about = [&](bool cpu) {
    return !claim.of_rss && (!claim.device || claim.device->is_cpu() == cpu);
  };
  using enum report::Affects;
  switch (affects) {
    case kAll:
      return true;
    case kLimits:
      return claim.is_limit;
    case kAllButRss:
      return !claim.of_rss;
    case kCpuBytes:
      return is_about(true);
    case kCudaBytes:
      return is_about(false);
    case kLimitsOfScope:
      return claim.of_scope && claim.is_limit;
    case kNone:
      return false;
  }
  return true;
}

bool makes_inconclusive(std::string_view kind, const Claim& claim) {
  const bool is_of_ending =
      kind == "no_stop_record" || kind == "still_running" || kind == "missing_events";
  if (claim.of_child && is_of_ending) return false;
  if (claim.of_modelled_bytes && kind == "not_modelled") return false;
  for (const auto& [affects, kinds] : report::warning_effects()) {
    if (std::count(kinds.begin(), kinds.end(), kind) != 0) return includes(affects, claim);
  }
  return true;
}

}  // namespace

std::vector<Doubt> doubts(const Report& report, const Claim& claim) {
  using enum Doubt::Kind;
  std::vector<Doubt> found;
  for (const Warning& warning : report.warnings()) {
    if (makes_inconclusive(warning.kind, claim)) found.push_back({kWarning, warning});
  }
  // A report that has no process has no options either, and a warning says why.
  if (!claim.of_rss && report.process().pid != 0 &&
      !parse_switches(note_of(report, "options")).profile_memory) {
    found.push_back({kMemoryNotProfiled});
  }
  if (claim.device == c10_mem::kCPU && !note_of(report, kNoCpuNote).empty())
    found.push_back({kNoCpuMemory});
  if (const std::string failure = note_of(report, kFailureNote);
      !failure.empty() && !claim.of_child) {
    found.push_back({.kind = kProcessFailed,
                     .failure = failure,
                     .is_memory_error = !note_of(report, kMemoryErrorNote).empty()});
  }
  for (const report::FailedAllocation& failure : report::failed_allocations(report.data().state)) {
    const c10_mem::Device device = failure.held.device;
    if (!claim.is_limit || claim.device.value_or(device) != device) continue;
    found.push_back({.kind = kOutOfMemory, .device = device, .bytes = failure.requested});
    break;
  }
  return found;
}

}  // namespace opmem::detail
