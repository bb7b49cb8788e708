#include <fmt/core.h>

#include <algorithm>

#include "query/details.h"
#include "render/text/holder_table.h"
#include "render/text/view_text.h"

namespace opmem::report {
namespace {

constexpr std::string_view kAndOthers = ", ...";

// The one value of a column, or its largest and a mark that there are others.
template <class Shorten>
std::string cell(const Column& values, Shorten shorten) {
  Column known;
  bool some_are_unknown = false;
  for (const auto& [value, bytes] : values) {
    if (value.empty() || value == kUnknown || value == kPreexisting) {
      some_are_unknown = true;
    } else {
      known[std::string(shorten(value))] += bytes;
    }
  }
  if (known.empty()) return "";
  const auto largest = std::max_element(known.begin(), known.end(),
                                        [](auto& a, auto& b) { return a.second < b.second; });
  return printable(largest->first).append(known.size() == 1 && !some_are_unknown ? "" : kAndOthers);
}

// "Net.heads.*" for the members of a large ModuleDict, where the largest would stand for nothing.
std::string parent_of_many(const Column& modules) {
  constexpr std::int64_t kSmallestShare = 10;
  Column families;
  std::int64_t all = 0;
  std::int64_t most = 0;
  for (const auto& [module, bytes] : modules) {
    all += bytes;
    most = std::max(most, families[family_of(module)] += bytes);
  }
  if (most >= all / kSmallestShare) return "";
  const std::string& first = modules.begin()->first;
  const std::string& last = modules.rbegin()->first;
  const std::string common(
      first.begin(), std::mismatch(first.begin(), first.end(), last.begin(), last.end()).first);
  const std::size_t dot = common.rfind('.');
  return dot == std::string::npos ? "" : printable(common.substr(0, dot)) + ".*";
}

std::string module_cell(const Column& modules) {
  if (modules.size() == 1) return cell(modules, std::identity{});
  std::string pattern = cell(modules, without_indices);
  if (!pattern.ends_with(kAndOthers)) return pattern;
  const std::string parent = parent_of_many(modules);
  return parent.empty() ? cell(modules, family_of) : parent;
}

// Several lines of one file read as that file.
std::string line_cell(const Column& lines) {
  std::string line = cell(lines, base_name);
  if (!line.ends_with(kAndOthers)) return line;
  return cell(lines,
              [](std::string_view each) { return base_name(each.substr(0, each.rfind(':'))); });
}

std::string tensor_cell(const Holder& holder, bool with_size) {
  std::string what = printable(holder.shapes.begin()->first);
  if (holder.shapes.size() > 1 || what == kUnknown) {
    const bool has_one_size = holder.largest_block * holder.blocks == holder.bytes;
    if (!with_size || !has_one_size || holder.blocks == 1)
      return fmt::format("{} block{}", holder.blocks, holder.blocks == 1 ? "" : "s");
    what = format_bytes(holder.largest_block);
  }
  return holder.blocks == 1 ? what : fmt::format("{} × {}", holder.blocks, what);
}

std::string idle_cell(const Column& idle_since) {
  if (idle_since.size() != 1 || idle_since.begin()->first.empty()) return "";
  const std::string where = cell(idle_since, base_name);
  return where.empty() ? "idle" : "idle since " + where;
}

}  // namespace

HolderRows holder_rows(const MemoryView& view, const Folding& folding, const BlockCounts& counts) {
  const Holders folded = holders(view, folding, counts);
  const bool has_roles = !known_roles(view).empty();
  HolderRows result{{}, folded.rest.bytes, folded.rest.blocks};
  for (const Holder& holder : folded.shown) {
    HolderRow row{
        .bytes = holder.bytes,
        .role = has_roles ? cell(holder.roles, std::identity{}) : "",
        .tensor = holder.is_kv_cache ? fmt::format("KV cache, {} blocks", holder.blocks)
                                     : tensor_cell(holder, folding.is_brief),
        .op = cell(holder.ops, short_op),
        .module = module_cell(holder.modules),
        .tag = cell(holder.tags, std::identity{}),
        .source = cell(holder.sources, std::identity{}),
        .line = line_cell(holder.lines),
        .library_line = line_cell(holder.library_lines),
        .idle = folding.is_brief ? "" : idle_cell(holder.idle_since),
    };
    if (row.library_line == row.line) row.library_line.clear();
    if (folding.is_brief && row.op == kOutsideScopes) row.op.clear();
    const bool is_older = holder.lines.size() == 1 && holder.lines.begin()->first == kPreexisting;
    if (is_older && row.role.empty() && row.module.empty()) row.line = kPreexisting;
    result.rows.push_back(std::move(row));
  }
  return result;
}

}  // namespace opmem::report
