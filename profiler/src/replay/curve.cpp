#include "replay/curve.h"

#include <algorithm>

namespace opmem::replay {

void Curve::begin_span(std::int64_t now, std::int64_t bytes, const RoleBytes& roles) {
  if (!spans.empty()) spans.back().last = {time, bytes, roles};
  while (spans.size() >= kMaxSpans && shift < 62) coarsen();
  if (spans.empty() || now >> shift > time >> shift) {
    spans.push_back({.high = {std::max(now, time), bytes, roles}, .last = {}});
  }
}

void Curve::coarsen() {
  ++shift;
  std::vector<Span> merged;
  for (const Span& span : spans) {
    if (merged.empty() || merged.back().high.time >> shift != span.high.time >> shift) {
      merged.push_back(span);
      continue;
    }
    if (span.high.bytes > merged.back().high.bytes) merged.back().high = span.high;
    merged.back().last = span.last;
  }
  spans = std::move(merged);
}

}  // namespace opmem::replay
