#include "replay/resolve/owners.h"

#include <algorithm>

namespace opmem::replay {
namespace {

// The first range that ends after `address`.
auto reaching(auto& ranges, std::uint64_t address) {
  const auto next = ranges.upper_bound(address);
  return next != ranges.begin() && std::prev(next)->second.end > address ? std::prev(next) : next;
}

}  // namespace

std::optional<Owners::Range> Owners::first_in(std::uint64_t start, std::uint64_t end,
                                              int below) const {
  if (start >= end) return std::nullopt;
  for (auto at = reaching(ranges_, start); at != ranges_.end() && at->first < end; ++at) {
    if (traits_of(at->second.owner.source).precedence >= below) continue;
    return Range{std::max(start, at->first), std::min(end, at->second.end), at->second.owner};
  }
  return std::nullopt;
}

void Owners::assign(std::uint64_t start, std::uint64_t end, const BlockKey& owner) {
  if (start >= end) return;
  auto next = reaching(ranges_, start);
  if (next != ranges_.end() && next->first < end) [[unlikely]] {
    clear(start, end);
    next = ranges_.upper_bound(start);
  }
  ranges_.emplace_hint(next, start, Entry{end, owner});
}

void Owners::clear(std::uint64_t start, std::uint64_t end) {
  for (auto at = reaching(ranges_, start); at != ranges_.end() && at->first < end;) {
    const Entry entry = at->second;
    if (at->first < start) {
      at++->second.end = start;
    } else {
      at = ranges_.erase(at);
    }
    if (end < entry.end) at = ranges_.emplace_hint(at, end, entry);
  }
}

void Owners::release(const BlockKey& owner, std::uint64_t end) {
  for (auto at = ranges_.lower_bound(owner.address); at != ranges_.end() && at->first < end;) {
    at = at->second.owner == owner ? ranges_.erase(at) : std::next(at);
  }
}

bool Owners::is_valid() const {
  std::uint64_t reached = 0;
  for (const auto& [start, entry] : ranges_) {
    if (start < reached || entry.end <= start) return false;
    reached = entry.end;
  }
  return true;
}

}  // namespace opmem::replay
