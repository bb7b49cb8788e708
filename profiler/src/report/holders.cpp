#include "report/holders.h"

#include <algorithm>

#include "report/attribution.h"

namespace opmem::report {
namespace {

constexpr std::size_t kMaxGroups = 8;
constexpr std::size_t kMaxFamilies = 3;
constexpr std::int64_t kSmallestShare = 50;  // A line holds at least 1/50 of the view.

const std::string& only(const Column& column) { return column.begin()->first; }

void absorb(Holder& into, const Holder& other) {
  into.bytes += other.bytes;
  into.blocks += other.blocks;
  for (const auto column : {&Holder::shapes, &Holder::ops, &Holder::modules, &Holder::lines,
                            &Holder::tags, &Holder::idle_since, &Holder::sources}) {
    for (const auto& [value, bytes] : other.*column) (into.*column)[value] += bytes;
  }
}

// Merges the holders that have one key, moves the largest to `shown`, and returns the others.
template <class Key>
std::vector<Holder> take_largest(const std::vector<Holder>& all, Key key, std::size_t most,
                                 std::int64_t least, std::vector<Holder>& shown) {
  std::map<decltype(key(all[0])), Holder> merged;
  for (const Holder& holder : all) absorb(merged[key(holder)], holder);
  std::vector<Holder> sorted;
  sorted.reserve(merged.size());
  for (auto& entry : merged) sorted.push_back(std::move(entry.second));
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](const Holder& a, const Holder& b) { return a.bytes > b.bytes; });

  std::vector<Holder> rest;
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    const bool fits = sorted.size() <= most || (i < most && sorted[i].bytes >= least);
    (fits ? shown : rest).push_back(std::move(sorted[i]));
  }
  return rest;
}

}  // namespace

std::string without_indices(const std::string& module) {
  std::string result;
  for (std::size_t start = 0; start <= module.size();) {
    const std::size_t end = std::min(module.find('.', start), module.size());
    const std::string part = module.substr(start, end - start);
    const bool is_index =
        !part.empty() && part.find_first_not_of("0123456789") == std::string::npos;
    result += (start == 0 ? "" : ".") + (is_index ? "*" : part);
    start = end + 1;
  }
  return result;
}

std::string family_of(const std::string& module) {
  const std::string pattern = without_indices(module);
  const std::size_t index = pattern.find('*');
  return index == std::string::npos ? pattern : pattern.substr(0, index + 1);
}

std::vector<Holder> holders(const MemoryView& view, const BlockCounts& counts) {
  struct Sum {
    const Block* first = nullptr;
    std::int64_t bytes = 0;
    std::int64_t blocks = 0;
  };
  std::map<std::pair<const Attribution*, std::string_view>, Sum> distinct;
  for (const Block& block : view.blocks) {
    Sum& sum = distinct[{block.attribution.get(), block.idle_since}];
    const auto count = counts.find(block.attribution.get());
    sum = {&block, sum.bytes + block.size,
           sum.blocks + (count == counts.end() ? 1 : count->second)};
  }
  std::vector<Holder> rest;
  for (const auto& [key, sum] : distinct) {
    const Attribution& a = *key.first;
    const auto column = [bytes = sum.bytes](const std::string& value) {
      return Column{{value, bytes}};
    };
    // No op that we saw made an older block, so its role says more.
    const std::string op =
        sum.first->preexisting ? '(' + std::string(to_string(a.role)) + ')' : a.op;
    rest.push_back({sum.bytes, sum.blocks, column(a.shape), column(op), column(a.module),
                    column(a.line), column(a.tag), column(sum.first->idle_since),
                    column(a.source == "heap" || a.source == "planned" ? a.source : kUnknown)});
  }

  const std::int64_t least = view.bytes / kSmallestShare;
  std::vector<Holder> shown;
  const auto likeness = [](const Holder& h) {
    return std::vector<std::string>{only(h.shapes), only(h.ops),  without_indices(only(h.modules)),
                                    only(h.lines),  only(h.tags), only(h.idle_since),
                                    only(h.sources)};
  };
  const auto family = [](const Holder& h) { return family_of(only(h.modules)); };
  rest = take_largest(rest, likeness, kMaxGroups, least, shown);
  rest = take_largest(rest, family, kMaxFamilies, least, shown);
  take_largest(
      rest, [](const Holder&) { return 0; }, 1, 0, shown);
  return shown;
}

}  // namespace opmem::report
