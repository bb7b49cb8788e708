#include "query/reconciliation.h"

namespace opmem::report {

Reconciliation reconcile(const DeviceState& state, const replay::Ledger& ledger) {
  Reconciliation lines;
  lines.allocated = ledger.live + state.memory.found;
  lines.rounding = ledger.rounding;
  lines.requested = lines.allocated - lines.rounding;
  // Older tensors that lie in a pool are in `allocated` once they are found.
  const std::int64_t found_in_pools =
      state.has_older_blocks_in_pools ? ledger.preexisting + state.memory.found : 0;
  lines.unseen = std::max<std::int64_t>(ledger.pools_in_use - ledger.pooled - found_in_pools, 0);
  lines.cached = ledger.pools_cached;
  lines.waiting = std::min(ledger.pools_waiting, lines.cached);
  lines.in_private_pools = std::min(ledger.pools_private, lines.cached - lines.waiting);
  lines.reserved = lines.allocated + lines.unseen + lines.cached;
  return lines;
}

Reconciliation reconcile(const DeviceState& state, const replay::analyses::Sample& sample) {
  Reconciliation lines = reconcile(state, sample.ledger);
  if (sample.system < 0) return lines;
  lines.system = sample.system;
  lines.untracked = sample.system - lines.reserved;

  const std::optional<replay::analyses::Sample>& first = state.system.first;
  if (!state.device.is_cpu() || !first || first->system < 0) return lines;
  // Blocks older than the profile were resident at its start, and have lines of their own.
  lines.held_at_start =
      std::max<std::int64_t>(first->system - state.memory.found - lines.unseen, 0);
  lines.imports = sample.imports;
  if (sample.own) lines.profiler = std::max<std::int64_t>(*sample.own - first->own.value_or(0), 0);
  if (sample.malloc_retained >= 0 && first->malloc_retained >= 0) {
    // malloc also counts free pages that were never touched, which cannot explain resident ones.
    const std::int64_t unexplained = *lines.untracked - *lines.held_at_start -
                                     lines.imports.value_or(0) - lines.profiler.value_or(0);
    lines.kept_by_malloc = std::max<std::int64_t>(
        std::min(sample.malloc_retained - first->malloc_retained, unexplained), 0);
  }
  return lines;
}

std::optional<std::int64_t> peak_rss_gap(const DeviceState& cpu) {
  const std::optional<replay::analyses::Sample>& first = cpu.system.first;
  if (!first || first->system < 0 || cpu.system.high <= first->system_high) return std::nullopt;
  replay::analyses::Sample highest = cpu.system.last.value_or(*first);
  highest.system = cpu.system.high;
  highest.ledger = cpu.peak.highest.moment.ledger;
  const Reconciliation lines = reconcile(cpu, highest);
  return lines.untracked.value_or(0) - lines.held_at_start.value_or(0) - lines.imports.value_or(0) -
         lines.profiler.value_or(0);
}

}  // namespace opmem::report
