#include "render/text/conclusions_text.h"

#include <fmt/core.h>

#include "findings/advice/advice.h"

namespace opmem::report {
namespace {

std::string indented(std::string_view text, std::size_t indent, std::size_t width) {
  std::string lines;
  for (const std::string& line : wrap(text, width - indent))
    lines += std::string(indent, ' ') + line + '\n';
  return lines;
}

std::string padded(const std::string& text, std::size_t width) {
  return text + std::string(width - std::min(width, display_width(text)), ' ');
}

std::string cost_cell(const Advice::Row& row) {
  if (row.keeps_results) return row.cost;
  return row.cost.empty() ? "may change results" : row.cost + ", may change results";
}

// Where the costs leave no room for the changes, each cost goes with what to write.
std::string fix_table(const Advice& advice, const std::string& title, std::size_t width) {
  constexpr std::size_t kNarrowestChange = 40;
  const std::size_t peak_width = advice.is_lower_bound ? 14 : 12;
  std::size_t change_width = display_width(title);
  std::size_t cost_width = 0;
  for (const Advice::Row& row : advice.rows) {
    change_width = std::max(change_width, 2 + display_width(row.change));
    cost_width = std::max(cost_width, 2 + std::max<std::size_t>(display_width(cost_cell(row)), 5));
  }
  const bool has_costs =
      std::min(change_width, kNarrowestChange) + peak_width + cost_width <= width;
  change_width = std::min(change_width, width - peak_width - (has_costs ? cost_width : 0));

  const auto lines = [&](std::size_t indent, const std::string& change, const std::string& peak,
                         const std::string& cost) {
    std::string text;
    for (const std::string& part : wrap(change, change_width - indent)) {
      const std::string line = std::string(indent, ' ') + part;
      text += !text.empty() ? line
                            : fmt::format("{}{:>{}}{}", padded(line, change_width), peak,
                                          peak_width, has_costs ? "  " + cost : "");
      text += '\n';
    }
    return text;
  };
  std::string text = lines(0, title, "peak", "costs");
  for (const Advice::Row& row : advice.rows) {
    text += lines(2, row.change, (advice.is_lower_bound ? ">= " : "") + format_bytes(row.fix.peak),
                  cost_cell(row));
    text += indented(row.how + (has_costs || row.cost.empty() ? "" : " It costs " + row.cost + '.'),
                     6, width);
  }
  return text;
}

}  // namespace

std::string fixes_text(const Report& report, c10_mem::Device device, const Screen& screen) {
  constexpr std::size_t kFixesOnScreen = 4;
  if (!screen.has_events || (!can_advise(report) && !screen.budget)) return "";
  const std::size_t width = table_width(screen.width);
  Advice advice = advise(report, device, screen.budget);
  // The fixes for a budget are of no use without each other.
  const std::size_t most =
      screen.top.value_or(screen.is_full ? advice.rows.size() : kFixesOnScreen);
  if (!screen.budget && advice.rows.size() > most) {
    advice.notes.insert(advice.notes.begin(),
                        fmt::format("and {} more, which save less", advice.rows.size() - most));
    advice.rows.resize(most);
  }
  const std::string title =
      screen.budget ? "to get within " + format_bytes(*screen.budget) : "to lower it";
  std::string text;
  if (!advice.rows.empty()) {
    text = fix_table(
        advice, title + (screen.budget && advice.rows.size() > 1 ? ", all of these" : ""), width);
  } else if (!advice.notes.empty()) {
    text = title + '\n';
  }
  for (const std::string& note : advice.notes) text += indented(note, 2, width);
  return text;
}

std::string growth_text(const GrowthFinding& finding, Width width) {
  const std::size_t columns = table_width(width);
  std::size_t widest = 0;
  for (const auto& [subject, words] : finding.rows) {
    if (display_width(subject) <= columns / 3) widest = std::max(widest, display_width(subject));
  }
  std::string text = finding.headline + '\n';
  for (const auto& [subject, words] : finding.rows) {
    if (display_width(subject) > widest || words.empty()) {
      text += "  " + subject + '\n' + (words.empty() ? "" : indented(words, 6, columns));
    } else {
      text += padded("  " + subject, widest + 6) +
              indented(words, widest + 6, columns).substr(widest + 6);
    }
  }
  return fit_lines(text, width);
}

std::string keepers_text(const std::vector<Keeper>& keepers, std::size_t most, std::int64_t least,
                         Width width) {
  constexpr std::size_t kBeforePath = 13;
  const std::size_t columns = table_width(width);
  std::string text;
  for (const Keeper& keeper : std::span(keepers).first(std::min(keepers.size(), most))) {
    if (keeper.bytes < least) break;
    const std::string blocks =
        keeper.blocks == 1 ? "1 block" : fmt::format("{} blocks", keeper.blocks);
    const std::string what = fmt::format("{}  ({}{})", keeper.path, blocks,
                                         keeper.line.empty() ? "" : " from " + keeper.line);
    text += fmt::format("{:>{}}  {}", format_bytes(keeper.bytes), kBeforePath - 2,
                        indented(what, kBeforePath, columns).substr(kBeforePath));
    if (!keeper.words.empty()) text += indented(keeper.words, kBeforePath + 2, columns);
  }
  return text;
}

}  // namespace opmem::report
