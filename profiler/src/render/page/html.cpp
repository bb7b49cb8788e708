// One page that needs no network: the JSON export of each process, and the files in assets/.
#include <utility>

#include "render/exports/formats.h"
#include "render/exports/json.h"
#include "render/page/page_conclusions.h"

namespace opmem::exports {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): the build generates these as string literals.
constexpr char kBeforeData[] =
#include "page_before_data.inc"
    ;
constexpr char kAfterData[] =
#include "page_after_data.inc"
    ;
// NOLINTEND(modernize-avoid-c-arrays)

// The page stays small however many distinct rows a run has. It says what it leaves out.
constexpr std::size_t kMaxItems = 2000;

void keep_first(Json& owner, const std::string& key, std::size_t most = kMaxItems) {
  Json& list = owner[key];
  if (list.size() <= most) return;
  const std::size_t omitted = list.size() - most + owner.value(key + "_omitted", std::size_t{0});
  list.erase(list.begin() + static_cast<std::ptrdiff_t>(most), list.end());
  owner[key + "_omitted"] = omitted;
}

void trim(Json& document) {
  const auto weight = [](const Json& row) {
    return row["cpu_memory_allocated"].get<double>() + row["device_memory_allocated"].get<double>();
  };
  for (const char* key : {"rows", "rows_by_input_shape"}) {
    Json& rows = document[key];
    std::stable_sort(rows.begin(), rows.end(),
                     [&](const Json& a, const Json& b) { return weight(a) > weight(b); });
    keep_first(document, key);
  }
  for (Json& device : document["devices"]) {
    keep_first(device, "growth");
    device["live"].erase("holders");
    device["live"].erase("by");
    for (const char* view : {"peak", "live"}) device[view].erase("text");
    device["peak"]["by"] = {{"role", Json(device["peak"]["by"]["role"])}};
    keep_first(device["peak"], "holders");
  }
}

// What is left of a process that the page has no room for: its peaks, leaks and last failure.
void abridge(Json& document) {
  constexpr std::size_t kRetainers = 3;
  document["is_brief"] = true;
  document.erase("rows");
  document.erase("rows_by_input_shape");
  Json& failures = document["out_of_memory"];
  if (!failures.empty()) failures = Json::array({failures.back()});
  for (Json& device : document["devices"]) {
    device.erase("curve");
    device.erase("growth");
    for (const char* key : {"holders", "reconciliation"}) device["peak"].erase(key);
    device["live"] = {{"bytes", Json(device["live"]["bytes"])}};
    keep_first(device["screen"], "retainers", kRetainers);
  }
}

std::string page_data(const Report& report, Extent extent) {
  Json document = json_document(report);
  trim(document);
  add_conclusions(report, extent, document);
  if (extent == Extent::kBrief) abridge(document);
  // With no '<', nothing in a name can end the script element.
  std::string text;
  for (const char c : json_text(document)) c == '<' ? text += "\\u003c" : text += c;
  return text;
}

// One machine's ranks are always whole. Of more, the first are, as far as there is room.
std::vector<std::string> data_of_each(std::span<const Report> reports) {
  constexpr std::size_t kAlwaysWhole = 16;
  constexpr std::size_t kRoom = 9'000'000;
  const Extent least = reports.size() <= kAlwaysWhole ? Extent::kWhole : Extent::kBrief;
  std::vector<std::string> texts;
  std::size_t size = 0;
  for (const Report& report : reports) size += texts.emplace_back(page_data(report, least)).size();
  for (std::size_t i = 0; i < reports.size() && least == Extent::kBrief; ++i) {
    std::string whole = page_data(reports[i], Extent::kWhole);
    size = size - texts[i].size() + whole.size();
    if (size > kRoom && i > 0) break;
    texts[i] = std::move(whole);
  }
  return texts;
}

}  // namespace

void write_html(const Job& job, Output& output) {
  output.write(kBeforeData);
  const char* separator = "[";
  for (const std::string& text : data_of_each(job.reports)) {
    output.write(std::exchange(separator, ","));
    output.write(text);
  }
  output.write("]");
  output.write(kAfterData);
}

}  // namespace opmem::exports
