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
  std::size_t kept = 0;
  for (const Span& span : spans) {
    if (kept == 0 || spans[kept - 1].high.time >> shift != span.high.time >> shift) {
      spans[kept++] = span;
      continue;
    }
    Span& merged = spans[kept - 1];
    if (span.high.bytes > merged.high.bytes) merged.high = span.high;
    merged.last = span.last;
  }
  spans.resize(kept);
}

}  // namespace opmem::replay
