#include "report/reconciliation.h"

namespace opmem::report {

Reconciliation reconcile(const replay::DeviceState& state, c10_mem::Device device,
                         const replay::Ledger& ledger) {
  Reconciliation lines;
  lines.allocated = ledger.live + state.found;
  lines.rounding = ledger.rounding;
  lines.requested = lines.allocated - lines.rounding;
  // A framework's older CUDA tensors lie in its pool, and are in `allocated` once they are found.
  const std::int64_t found_in_pools = device.is_cuda() ? ledger.preexisting + state.found : 0;
  lines.unseen = std::max<std::int64_t>(ledger.pools_in_use - ledger.pooled - found_in_pools, 0);
  lines.cached = ledger.pools_cached;
  lines.reserved = lines.allocated + lines.unseen + lines.cached;
  return lines;
}

Reconciliation reconcile(const replay::DeviceState& state, c10_mem::Device device,
                         const replay::Sample& sample) {
  Reconciliation lines = reconcile(state, device, sample.ledger);
  if (sample.system < 0) return lines;
  lines.system = sample.system;
  lines.untracked = sample.system - lines.reserved;

  const std::optional<replay::Sample>& first = state.first_sample;
  if (device.is_cuda() || !first || first->system < 0) return lines;
  // Blocks older than the profile were resident at its start, and have lines of their own.
  lines.held_at_start = std::max<std::int64_t>(first->system - state.found - lines.unseen, 0);
  if (sample.malloc_retained >= 0 && first->malloc_retained >= 0) {
    // malloc also counts free pages that were never touched, which cannot explain resident ones.
    const std::int64_t unexplained = *lines.untracked - *lines.held_at_start;
    lines.kept_by_malloc = std::max<std::int64_t>(
        std::min(sample.malloc_retained - first->malloc_retained, unexplained), 0);
  }
  return lines;
}

std::optional<std::int64_t> peak_rss_gap(const replay::DeviceState& cpu) {
  const std::optional<replay::Sample>& first = cpu.first_sample;
  if (!first || first->system < 0 || cpu.system_high <= first->system_high) return std::nullopt;
  const Reconciliation at_peak = reconcile(
      cpu, c10_mem::kCPU, replay::Sample{.system = cpu.system_high, .ledger = cpu.peak.ledger});
  return at_peak.untracked.value_or(0) - at_peak.held_at_start.value_or(0);
}

}  // namespace opmem::report
