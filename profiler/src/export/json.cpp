#include "export/json.h"

#include <fmt/core.h>
#include <opmem/figure_names.h>

#include "export/formats.h"
#include "replay/replay.h"
#include "report/growth.h"
#include "report/rows.h"
#include "report/views.h"

namespace opmem::exports {
namespace {

using replay::State;

constexpr int kSchemaVersion = 1;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json rows_json(const Rows& rows) {
  Json list = Json::array();
  for (const Row& row : rows) {
    Json item = {{"key", row.key}, {"input_shapes", row.input_shapes}, {"count", row.count}};
    detail::for_each_figure([&](const char* name, auto member) { item[name] = row.*member; });
    list.push_back(std::move(item));
  }
  return list;
}

Json pairs_json(const Breakdown& breakdown) {
  Json list = Json::array();
  for (const auto& [name, bytes] : breakdown) list.push_back({{"name", name}, {"bytes", bytes}});
  return list;
}

// Blocks with one attribution are one holder, so the size follows the rows and not the blocks.
Json holders_json(const MemoryView& view) {
  struct Sum {
    const Block* first = nullptr;
    std::int64_t bytes = 0;
    std::int64_t blocks = 0;
  };
  std::vector<Sum> sums;
  std::map<std::pair<const Attribution*, std::string_view>, std::size_t> index;
  for (const Block& block : view.blocks) {
    const auto entry = index.try_emplace({block.attribution.get(), block.idle_since}, sums.size());
    if (entry.second) sums.push_back({&block});
    sums[entry.first->second].bytes += block.size;
    ++sums[entry.first->second].blocks;
  }
  std::stable_sort(sums.begin(), sums.end(),
                   [](const Sum& a, const Sum& b) { return a.bytes > b.bytes; });

  Json list = Json::array();
  for (const auto& [block, bytes, blocks] : sums) {
    const Attribution& owner = *block->attribution;
    list.push_back({{"bytes", bytes},
                    {"blocks", blocks},
                    {"op", owner.op},
                    {"scope", owner.scope},
                    {"module", owner.module},
                    {"line", owner.line},
                    {"role", to_string(owner.role)},
                    {"tag", owner.tag},
                    {"shape", owner.shape},
                    {"source", owner.source},
                    {"preexisting", block->preexisting},
                    {"idle_since", block->idle ? Json(block->idle_since) : Json()},
                    {"stack", owner.stack},
                    {"scopes", owner.scopes}});
  }
  return list;
}

Json view_json(const MemoryView& view) {
  const Reconciliation& r = view.reconciliation;
  Json by = Json::object();
  for (const char* key : report::kViewKeys) {
    by[key] = pairs_json(view.by(key));
  }
  return {{"bytes", view.bytes},
          {"preexisting_bytes", view.preexisting_bytes},
          {"idle_bytes", view.idle_bytes},
          {"planned_bytes", view.planned_bytes},
          {"peak_rss_gap", or_null(view.peak_rss_gap)},
          {"text", view.text},
          {"phases", pairs_json(view.phases)},
          {"reconciliation",
           {{"requested", r.requested},
            {"rounding", r.rounding},
            {"allocated", r.allocated},
            {"unseen", r.unseen},
            {"cached", r.cached},
            {"reserved", r.reserved},
            {"untracked", or_null(r.untracked)},
            {"system", or_null(r.system)},
            {"held_at_start", or_null(r.held_at_start)},
            {"kept_by_malloc", or_null(r.kept_by_malloc)}}},
          {"by", std::move(by)},
          {"holders", holders_json(view)}};
}

Json curve_json(const replay::DeviceState& device) {
  std::vector<replay::Curve::Point> points = {{}};
  for (const replay::Curve::Span& span : device.curve.spans) {
    points.push_back(span.high);
    const bool open = &span == &device.curve.spans.back();
    points.push_back(open
                         ? replay::Curve::Point{device.curve.time, device.ledger.live, device.roles}
                         : span.last);
  }
  Json curve = {{"time_us", Json::array()}, {"bytes", Json::array()}, {"roles", Json::object()}};
  for (const replay::Curve::Point& point : points) {
    curve["time_us"].push_back(static_cast<double>(point.time) / 1000);
    curve["bytes"].push_back(point.bytes + device.found);
    for (std::size_t role = 0; role < detail::kRoles; ++role) {
      curve["roles"][std::string(to_string(static_cast<Role>(role)))].push_back(
          point.roles[role] + device.found_by_role[role]);
    }
  }
  return curve;
}

Json device_json(const State& state, c10_mem::Device device) {
  const Totals totals = report::totals(state, device);
  Json growth = Json::array();
  for (const Growth& site : report::growth(state, device)) {
    growth.push_back({{"line", site.line},
                      {"op", site.op},
                      {"bytes_per_step", site.bytes_per_step},
                      {"bytes", site.bytes}});
  }
  const replay::DeviceState& held = report::state_of(state, device);
  return {{"totals",
           {{"allocated", totals.allocated},
            {"freed", totals.freed},
            {"net", totals.net},
            {"peak", totals.peak},
            {"allocations", totals.allocations},
            {"frees", totals.frees}}},
          {"peak_time_us", static_cast<double>(held.peak.time) / 1000},
          {"peak", view_json(report::peak(state, device))},
          {"live", view_json(report::live(state, device))},
          {"growth", std::move(growth)},
          {"curve", curve_json(held)}};
}

}  // namespace

Json json_document(const ReportData& data) {
  const State& state = data.state;
  const Process process = report::process(state);
  const Rows rows = report::key_averages(data, {});
  Json document = {{"schema", "opmem"},
                   {"version", kSchemaVersion},
                   {"process",
                    {{"pid", process.pid},
                     {"host", process.host},
                     {"command", process.command},
                     {"rank", or_null(process.rank)},
                     {"peak_rss", or_null(process.peak_rss)},
                     {"seconds", process.seconds},
                     {"heap_threshold", or_null(process.heap_threshold)}}},
                   {"steps", state.steps.count},
                   {"warnings", Json::array()},
                   {"out_of_memory", Json::array()},
                   {"rows", rows_json(rows)},
                   {"rows_by_input_shape", Json::array()},
                   {"devices", Json::object()}};
  if (replay::has_option(state, "record_shapes")) {
    document["rows_by_input_shape"] = rows_json(report::key_averages(data, {true}));
  }
  for (const auto& [kind, message] : rows.footer.warnings) {
    document["warnings"].push_back({{"kind", kind}, {"message", message}});
  }
  for (const OutOfMemoryReport& failure : report::out_of_memory(state)) {
    document["out_of_memory"].push_back({{"device", failure.device.str()},
                                         {"requested", failure.requested},
                                         {"op", failure.op},
                                         {"line", failure.line},
                                         {"held", failure.held},
                                         {"fragmentation", failure.fragmentation},
                                         {"text", failure.text}});
  }
  for (const c10_mem::Device device : report::devices(state)) {
    document["devices"][device.str()] = device_json(state, device);
  }
  return document;
}

std::string json_of(const ReportData& data) { return json_text(json_document(data)); }

void write_json(const Job& job, Output& output) { output.write(json_of(job.first()) + '\n'); }

}  // namespace opmem::exports
