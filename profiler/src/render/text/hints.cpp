#include "render/text/hints.h"

#include <fmt/core.h>

#include "query/reconciliation.h"
#include "query/views.h"
#include "render/text/view_text.h"

namespace opmem::report {
namespace {

constexpr std::int64_t kNotableShare = 20;
constexpr std::int64_t kNotableBytes = std::int64_t{32} << 20;

std::string malloc_hint(const State& state, const Reconciliation& lines) {
  const std::int64_t kept = lines.kept_by_malloc.value_or(0);
  if (kept < kNotableBytes || kept <= lines.system.value_or(0) / kNotableShare) return "";
  if (!state.process.note(replay::notes::kMmapThreshold).empty()) return "";
  if (DeviceState(state, c10_mem::kCPU).system.most_kept_of_freed < kept / 2) return "";
  return labelled("hint", fmt::format("malloc keeps {} of freed memory: run with "
                                      "MALLOC_MMAP_THRESHOLD_=65536 to give it back",
                                      format_bytes(kept)));
}

std::string heap_hint(const State& state, const MemoryView& view) {
  if (!view.peak_rss_gap || process(state).heap_threshold) return "";
  const DeviceState cpu(state, c10_mem::kCPU);
  // The highest instant is seldom sampled, so each other cause is taken at its largest.
  const std::int64_t gap =
      *view.peak_rss_gap - cpu.system.most_retained - cpu.system.most_outside_malloc;
  if (gap < std::max(kNotableBytes, cpu.system.high / kNotableShare * 2)) return "";
  return labelled("hint", fmt::format("peak RSS rose {} more than this peak: libraries took that "
                                      "from malloc, and `opmem run --heap` shows where",
                                      format_bytes(gap)));
}

}  // namespace

std::string hints(const State& state, const MemoryView& view) {
  return malloc_hint(state, view.reconciliation) + heap_hint(state, view);
}

}  // namespace opmem::report
