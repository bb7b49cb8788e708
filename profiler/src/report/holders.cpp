#include "report/holders.h"

#include <algorithm>

#include "report/details.h"

namespace opmem::report {
namespace {

// Fewer may be one layer's rotated queries and keys.
constexpr std::int64_t kFewestCacheBlocks = 3;

const std::string& only(const Column& column) { return column.begin()->first; }

void absorb(Holder& into, const Holder& other) {
  into.bytes += other.bytes;
  into.blocks += other.blocks;
  into.largest_block = std::max(into.largest_block, other.largest_block);
  for (const auto column :
       {&Holder::roles, &Holder::shapes, &Holder::ops, &Holder::modules, &Holder::lines,
        &Holder::library_lines, &Holder::tags, &Holder::idle_since, &Holder::sources}) {
    for (const auto& [value, bytes] : other.*column) (into.*column)[value] += bytes;
  }
}

void sort_by_size(std::vector<Holder>& all) {
  std::stable_sort(all.begin(), all.end(),
                   [](const Holder& a, const Holder& b) { return a.bytes > b.bytes; });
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
  sort_by_size(sorted);

  std::vector<Holder> rest;
  for (std::size_t i = 0; i < sorted.size(); ++i) {
    (i < most && sorted[i].bytes >= least ? shown : rest).push_back(std::move(sorted[i]));
  }
  return rest;
}

// One for each attribution.
std::vector<Holder> distinct_holders(const MemoryView& view, const BlockCounts& counts) {
  std::map<std::pair<const Attribution*, std::string_view>, Holder> distinct;
  for (const Block& block : view.blocks) {
    Holder& holder = distinct[{block.attribution.get(), block.idle_since}];
    const auto count = counts.find(block.attribution.get());
    holder.bytes += block.size;
    holder.blocks += count == counts.end() ? 1 : count->second;
    holder.largest_block = std::max(holder.largest_block, block.size);
  }
  std::vector<Holder> all;
  for (auto& [key, holder] : distinct) {
    const Attribution& a = *key.first;
    holder.is_kv_cache = a.looks_like_kv_cache;
    holder.roles[std::string(to_string(a.role))] = holder.shapes[a.shape] = holder.ops[a.op] =
        holder.modules[a.module] = holder.lines[a.line] = holder.library_lines[a.library_line] =
            holder.tags[a.tag] = holder.idle_since[std::string(key.second)] = holder.bytes;
    holder.sources[a.source == "heap" || a.source == "planned" ? a.source : kUnknown] =
        holder.bytes;
    all.push_back(std::move(holder));
  }
  return all;
}

// It is one line whatever its size, and it is not idle: the next token reads it.
void take_kv_cache(std::vector<Holder>& all, std::vector<Holder>& shown) {
  Holder cache;
  for (const Holder& holder : all) {
    if (holder.is_kv_cache) absorb(cache, holder);
  }
  if (cache.blocks < kFewestCacheBlocks) return;
  std::erase_if(all, [](const Holder& holder) { return holder.is_kv_cache; });
  cache.is_kv_cache = true;
  cache.idle_since.clear();
  shown.push_back(std::move(cache));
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

Holders holders(const MemoryView& view, const Folding& folding, const BlockCounts& counts) {
  const auto likeness = [&](const Holder& h) {
    const bool needs_op =
        !folding.is_brief || only(h.shapes) == kUnknown || only(h.lines) == kUnknown;
    return std::vector<std::string>{only(h.roles),
                                    only(h.shapes),
                                    needs_op ? only(h.ops) : "",
                                    without_indices(only(h.modules)),
                                    only(h.lines),
                                    only(h.library_lines),
                                    only(h.tags),
                                    folding.is_brief ? "" : only(h.idle_since),
                                    only(h.sources)};
  };
  const auto family = [](const Holder& h) {
    return std::pair(only(h.roles), family_of(only(h.modules)));
  };
  const auto role = [](const Holder& h) { return only(h.roles); };

  Holders result;
  std::vector<Holder> rest = distinct_holders(view, counts);
  take_kv_cache(rest, result.shown);
  const std::int64_t percent = view.bytes / 100;
  const bool all_fit = !folding.is_brief && rest.size() <= folding.groups;
  const std::int64_t least = all_fit ? 0 : percent * folding.percent;
  rest = take_largest(rest, likeness, folding.groups, least, result.shown);
  rest = take_largest(rest, family, folding.families, least, result.shown);
  rest = take_largest(rest, role, folding.families, least, result.shown);
  sort_by_size(result.shown);
  if (folding.families == 0 && result.shown.size() > folding.groups) {  // The cache was one more.
    rest.push_back(std::move(result.shown.back()));
    result.shown.pop_back();
  }
  for (const Holder& holder : rest) absorb(result.rest, holder);
  return result;
}

}  // namespace opmem::report
