#pragma once

#include <opmem/role.h>

#include <array>
#include <cstdint>
#include <vector>

namespace opmem::replay {

using RoleBytes = std::array<std::int64_t, detail::kRoles>;

/// Live bytes over a whole run, in bounded space. Each span of time keeps its true high.
struct Curve {
  static constexpr std::size_t kMaxSpans = 1024;

  struct Point {
    std::int64_t time = 0;
    std::int64_t bytes = 0;
    RoleBytes roles = {};

    void fields(auto& archive) { archive(time, bytes, roles); }
  };
  struct Span {
    Point high;
    Point last;  // Filled in when the next span begins.

    void fields(auto& archive) { archive(high, last); }
  };

  std::vector<Span> spans;   // Only those in which something happened.
  std::uint32_t shift = 12;  // A span lasts 2^shift nanoseconds.
  std::int64_t time = 0;     // Of the latest change. Threads' clocks may disagree a little.

  /// Call before a change, with the state that is about to end.
  void advance(std::int64_t now, std::int64_t bytes, const RoleBytes& roles) {
    if (spans.empty() || now >> shift > time >> shift) begin_span(now, bytes, roles);
    if (now > time) time = now;
  }
  /// Call after it.
  void update(std::int64_t bytes, const RoleBytes& roles) {
    if (bytes > spans.back().high.bytes) spans.back().high = {time, bytes, roles};
  }

  void fields(auto& archive) { archive(spans, shift, time); }

 private:
  [[gnu::noinline]] void begin_span(std::int64_t now, std::int64_t bytes, const RoleBytes& roles);
  void coarsen();
};

}  // namespace opmem::replay
