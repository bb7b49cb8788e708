#include "render/page/page_conclusions.h"

#include <opmem/detail/devices.h>

#include "findings/retainers/retainers.h"
#include "query/views.h"
#include "render/text/advice_text.h"
#include "render/text/fix_text.h"
#include "render/text/growth_text.h"
#include "render/text/holder_table.h"
#include "render/text/retainer_text.h"
#include "render/text/view_text.h"

namespace opmem::exports {
namespace {

void add_peak_rows(const MemoryView& peak, Json& screen) {
  const report::HolderRows held = report::holder_rows(peak, report::kScreenFolding);
  screen["rows"] = Json::array();
  for (const report::HolderRow& row : held.rows) {
    screen["rows"].push_back({{"bytes", row.bytes},
                              {"role", row.role},
                              {"main_role", row.main_role},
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
  for (const report::PredictedFix& fix : advice.fixes) {
    const report::FixWords words = report::fix_words(advice, fix);
    screen["fixes"].push_back({{"change", words.change},
                               {"how", words.how},
                               {"cost", words.cost},
                               {"peak", fix.peak},
                               {"keeps_results", fix.keeps_results()}});
  }
  screen["fix_notes"] = report::advice_notes(advice);
  screen["fixes_are_bounds"] = advice.is_lower_bound();
}

void add_retainers(std::span<const report::RetainerFacts> all, Json& screen) {
  constexpr std::size_t kMost = 100;
  screen["retainers"] = Json::array();
  for (const report::RetainerFacts& retainer : all.first(std::min(all.size(), kMost))) {
    const report::RetainerRow row = report::retainer_row(retainer);
    screen["retainers"].push_back({{"path", row.path},
                                   {"bytes", retainer.bytes},
                                   {"blocks", retainer.blocks},
                                   {"line", row.line},
                                   {"words", row.words}});
  }
  screen["retainers_omitted"] = all.size() - screen["retainers"].size();
}

Json screen_json(const Report& report, c10_mem::Device device, Extent extent) {
  const report::State& state = report.data().state;
  const MemoryView peak = report::peak(state, device);
  Json screen = {{"when", report::when_text(report::when_of_peak(state, device), true)},
                 {"heap", report::heap_text(state, peak)},
                 {"empty_times_us", Json::array()}};
  add_retainers(report::Retainers(state, device).scanned(), screen);
  add_peak_rows(peak, screen);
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
  const report::Leaks leaks = report::leaks(report);
  document["no_growth"] = report::no_growth_text(leaks);
  document["leaks"] = Json::array();
  for (const report::GrowthParagraph& paragraph : report::growth_paragraphs(leaks)) {
    Json rows = Json::array();
    for (const auto& [subject, words] : paragraph.rows)
      rows.push_back(Json::array({subject, words}));
    document["leaks"].push_back({{"headline", paragraph.headline}, {"rows", std::move(rows)}});
  }
  for (const c10_mem::Device device : report.devices())
    document["devices"][device.str()]["screen"] = screen_json(report, device, extent);
}

}  // namespace opmem::exports
