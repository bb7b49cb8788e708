// One page that needs no network: the JSON export of each process, and the files in page/.
#include "export/formats.h"
#include "export/json.h"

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

void keep_first(Json& owner, const std::string& key) {
  Json& list = owner[key];
  if (list.size() <= kMaxItems) return;
  const std::size_t omitted = list.size() - kMaxItems;
  list.erase(list.begin() + kMaxItems, list.end());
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
    device["peak"]["by"] = {{"role", Json(device["peak"]["by"]["role"])}};
    keep_first(device["peak"], "holders");
  }
}

}  // namespace

void write_html(const Job& job, Output& output) {
  output.write(kBeforeData);
  for (const Report& report : job.reports) {
    Json document = json_document(report.data());
    trim(document);
    // With no '<', nothing in a name can end the script element.
    std::string text = &report == &job.reports.front() ? "[" : ",";
    for (const char c : json_text(document)) c == '<' ? text += "\\u003c" : text += c;
    output.write(text);
  }
  output.write("]");
  output.write(kAfterData);
}

}  // namespace opmem::exports
