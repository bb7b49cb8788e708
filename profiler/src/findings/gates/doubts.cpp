#include <fmt/core.h>
#include <opmem/detail/doubts.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/switches.h>

#include <algorithm>

#include "strings/strings.h"

namespace opmem::detail {
namespace {

// The verdicts that a warning makes unknown.
struct Verdicts {
  const char* words;
  bool (*include)(const Claim&);
  std::vector<std::string_view> kinds;
};

bool is_about(const Claim& claim, bool cpu) {
  return !claim.of_rss && (!claim.device || claim.device->is_cpu() == cpu);
}

// docs/coverage.md has the same table. A kind that is not here makes every verdict unknown.
std::vector<Verdicts> verdicts_by_kind() {
  return {
      {"All",
       [](const Claim&) { return true; },
       {"no_stop_record", "missing_events", "damaged_trace", "trace_ended_early", "unknown_record",
        "lost_events", "forked"}},
      {"Limits",
       [](const Claim& claim) { return claim.is_limit; },
       {"still_running", "ended_at_save", "double_free", "bad_size", "earlier_events_missing"}},
      {"All but RSS",
       [](const Claim& claim) { return !claim.of_rss; },
       {"adapter_failed", "torch_profiler_active", "unsupported_device", "no_plan",
        "execution_failed", "missed_free", "wrong_size_free", "unseen_block", "incomplete_history",
        "no_addresses"}},
      {"The CPU's bytes",
       [](const Claim& claim) { return is_about(claim, true); },
       {"foreign_allocator", "pinned_memory_unseen", "failed_resize"}},
      {"CUDA's bytes",
       [](const Claim& claim) { return is_about(claim, false); },
       {"cuda_allocator_unseen", "cuda_hooks_missing", "not_modelled"}},
      {"A scope's limits",
       [](const Claim& claim) { return claim.of_scope && claim.is_limit; },
       {"overlapping_scopes", "scope_ended_twice", "concurrent_functions", "too_many_names",
        "too_many_rows"}},
      {"None",
       [](const Claim&) { return false; },
       {"unknown_free", "borrowed_memory", "trace_not_written", "clipped", "lost_label",
        "tag_closed_elsewhere", "roles_incomplete", "reads_unseen", "no_stacks", "no_retainers",
        "stale_lines", "not_in_file", "older_sizes_unknown", "cuda_pools_unknown", "guess"}},
  };
}

bool makes_unknown(std::string_view kind, const Claim& claim) {
  const bool is_of_ending =
      kind == "no_stop_record" || kind == "still_running" || kind == "missing_events";
  if (claim.of_child && is_of_ending) return false;
  if (claim.of_modelled_bytes && kind == "not_modelled") return false;
  for (const Verdicts& verdicts : verdicts_by_kind()) {
    if (std::count(verdicts.kinds.begin(), verdicts.kinds.end(), kind) != 0) {
      return verdicts.include(claim);
    }
  }
  return true;
}

}  // namespace

std::vector<std::string> doubts(const Report& report, const Claim& claim) {
  std::vector<std::string> causes;
  for (const Warning& warning : report.warnings()) {
    if (!makes_unknown(warning.kind, claim)) continue;
    causes.push_back(fmt::format("{} ({})", warning.message, warning.kind));
  }
  // A report that has no process has no options either, and a warning says why.
  if (!claim.of_rss && report.process().pid != 0 &&
      !parse_switches(note_of(report, "options")).profile_memory) {
    causes.emplace_back("it was recorded with profile_memory=False");
  }
  if (claim.device == c10_mem::kCPU && !note_of(report, report::kNoCpuNote).empty()) {
    causes.emplace_back("its file does not hold the CPU's memory");
  }
  if (const std::string failure = note_of(report, kFailureNote);
      !failure.empty() && !claim.of_child) {
    causes.push_back("the process " + failure);
  }
  for (const OutOfMemoryReport& failure : report.out_of_memory()) {
    if (!claim.is_limit || claim.device.value_or(failure.device) != failure.device) continue;
    causes.push_back(fmt::format("it ran out of memory on {}, so the peak lacks a request for {}",
                                 failure.device.str(), format_bytes(failure.requested)));
    break;
  }
  return causes;
}

std::vector<std::pair<std::string, std::string>> verdict_table() {
  std::vector<std::pair<std::string, std::string>> table;
  for (const Verdicts& verdicts : verdicts_by_kind()) {
    for (const std::string_view kind : verdicts.kinds) table.emplace_back(kind, verdicts.words);
  }
  return table;
}

}  // namespace opmem::detail
