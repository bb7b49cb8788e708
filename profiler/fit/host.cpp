#include "host.h"

#include <algorithm>

namespace opmem::fit {
namespace {

// Every rank builds its model and takes a step. A later peak may be the first rank's alone.
std::int64_t peak_of_every_rank(const Trial& trial) {
  try {
    if (trial.result.steps != 0) return trial.report().peak(c10_mem::kCPU, {.step = 1}).bytes;
  } catch (const std::exception&) {
    // The trace no longer holds that step.
  }
  return trial.host;
}

}  // namespace

Verdict HostNeed::verdict() const {
  if (!limit || most <= *limit) return Verdict::kFits;
  return least > *limit ? Verdict::kTooLarge : Verdict::kInconclusive;
}

std::int64_t host_peak(const std::vector<TraceFile>& traces) {
  std::int64_t peak = 0;
  for (const TraceFile& trace : traces) {
    std::int64_t growth = 0;
    for (const Shortened& each : trace.result.shortened)
      growth = std::max(growth, each.host_growth);
    peak = std::max(peak, trace.report.totals(c10_mem::kCPU).peak + growth);
  }
  return peak;
}

HostNeed host_need(const TrialRequest& request, const Trial& trial) {
  HostNeed need{.rank_bytes = trial.host, .limit = request.host_memory};
  const std::int64_t asked = std::min<std::int64_t>(request.ranks, request.machine.count);
  need.ranks = std::max({trial.result.host_ranks, asked, std::int64_t{1}});
  need.most = need.ranks * trial.host;
  need.least = trial.host;
  if (need.ranks > 1 && need.verdict() != Verdict::kFits)
    need.least = std::max(trial.host, need.ranks * peak_of_every_rank(trial));
  return need;
}

}  // namespace opmem::fit
