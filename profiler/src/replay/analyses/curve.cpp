#include "replay/analyses/curve.h"

#include <algorithm>

namespace opmem::replay::analyses {
namespace {

constexpr std::uint32_t kMaxShift = 62;

}  // namespace

void Curve::Device::begin_span(std::int64_t time) {
  if (!spans.empty()) spans.back().last = now;
  while (spans.size() >= kMaxSpans && shift < kMaxShift) coarsen();
  if (spans.empty() || time >> shift > now.time >> shift) {
    spans.push_back({.high = now, .last = {}});
    spans.back().high.time = time;
  }
}

void Curve::Device::coarsen() {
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

void Curve::for_each_point(void (*change)(Point&)) {
  for (Device& device : devices.values) {
    change(device.now);
    for (Span& span : device.spans) {
      change(span.high);
      change(span.last);
    }
  }
}

bool Curve::is_valid() const {
  return std::all_of(devices.values.begin(), devices.values.end(),
                     [](const Device& device) { return device.shift <= kMaxShift; });
}

}  // namespace opmem::replay::analyses
