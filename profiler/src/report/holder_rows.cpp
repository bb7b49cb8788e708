#include <fmt/core.h>

#include <algorithm>

#include "report/details.h"
#include "report/holder_table.h"
#include "report/view_text.h"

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

std::string module_cell(const Column& modules) {
  if (modules.size() == 1) return cell(modules, std::identity{});
  const std::string pattern = cell(modules, without_indices);
  return pattern.ends_with(kAndOthers) ? cell(modules, family_of) : pattern;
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
