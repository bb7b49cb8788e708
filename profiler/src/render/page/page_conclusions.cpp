#include "render/page/page_conclusions.h"

#include <opmem/detail/devices.h>

#include "findings/advice/advice.h"
#include "findings/growth/leaks.h"
#include "query/details.h"
#include "render/text/conclusions.h"
#include "render/text/holder_table.h"

namespace opmem::exports {
namespace {

void add_peak_rows(const MemoryView& peak, Json& screen) {
  const report::HolderRows held = report::holder_rows(peak, report::kScreenFolding);
  screen["rows"] = Json::array();
  for (const report::HolderRow& row : held.rows) {
    screen["rows"].push_back({{"bytes", row.bytes},
                              {"role", row.role},
                              {"tensor", row.tensor},
                              {"op", row.op},
                              {"module", row.module},
                              {"tag", row.tag},
                              {"source", row.source},
                              {"line", row.line},
                              {"library_line", row.library_line}});
  }
  screen["other_bytes"] = held.other_bytes;
  screen["other_blocks"] = held.other_blocks;
}

void add_fixes(const report::Advice& advice, Json& screen) {
  screen["fixes"] = Json::array();
  for (const report::Advice::Row& row : advice.rows) {
    screen["fixes"].push_back({{"change", row.change},
                               {"how", row.how},
                               {"cost", row.cost},
                               {"peak", row.fix.peak},
                               {"results", row.fix.results}});
  }
  screen["fix_notes"] = advice.notes;
  screen["fixes_are_bounds"] = advice.is_lower_bound;
}

Json keepers_json(const std::vector<report::Keeper>& keepers) {
  constexpr std::size_t kMost = 100;
  Json list = Json::array();
  for (const report::Keeper& keeper : std::span(keepers).first(std::min(keepers.size(), kMost))) {
    list.push_back({{"path", keeper.path},
                    {"bytes", keeper.bytes},
                    {"blocks", keeper.blocks},
                    {"line", keeper.line},
                    {"words", keeper.words}});
  }
  return list;
}

Json screen_json(const Report& report, c10_mem::Device device, Extent extent) {
  const std::vector<report::Keeper> keepers = report::keepers(report, device);
  Json screen = {{"when", report::peak_moment(report, device)},
                 {"retainers", keepers_json(keepers)},
                 {"empty_times_us", Json::array()}};
  screen["retainers_omitted"] = keepers.size() - screen["retainers"].size();
  add_peak_rows(report.peak(device), screen);
  if (extent == Extent::kBrief) return screen;
  add_fixes(report::can_advise(report) ? report::advise(report, device) : report::Advice{}, screen);
  for (const auto& [start, end] : report::empty_times(report::curve_of(report, device))) {
    screen["empty_times_us"].push_back(
        {static_cast<double>(start) / 1000, static_cast<double>(end) / 1000});
  }
  return screen;
}

}  // namespace

void add_conclusions(const Report& report, Extent extent, Json& document) {
  document["main_device"] = detail::main_device(report).str();
  for (const report::GrowthFinding& finding : report::growth_findings(report::leaks(report))) {
    Json rows = Json::array();
    for (const auto& [subject, words] : finding.rows) rows.push_back(Json::array({subject, words}));
    document["growth_findings"].push_back({{"headline", finding.headline},
                                           {"rows", std::move(rows)},
                                           {"is_alarm", finding.is_alarm}});
  }
  for (const c10_mem::Device device : report.devices())
    document["devices"][device.str()]["screen"] = screen_json(report, device, extent);
}

}  // namespace opmem::exports
