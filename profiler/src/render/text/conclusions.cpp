#include "render/text/conclusions.h"

#include <fmt/core.h>

#include "findings/retainers/retainers.h"
#include "query/report_data.h"
#include "query/views.h"
#include "render/text/layout.h"

namespace opmem::report {

std::string peak_moment(const Report& report, c10_mem::Device device) {
  const State& state = report.data().state;
  const replay::Moment& moment = DeviceState(state, device).peak.highest.moment;
  return moment.ticket == 0 ? "" : describe(state, moment, true);
}

bool can_advise(const Report& report) {
  const ProfilerOptions& options = report.data().state.process.options;
  return options.with_tensors && options.ops;
}

std::vector<Keeper> keepers(const Report& report, c10_mem::Device device) {
  constexpr std::size_t kLongestPath = 200;
  const Retainers retainers(report.data().state, device);
  if (!retainers.has_walk()) return {};
  std::vector<Keeper> all;
  for (const Retention& each : retainers.all()) {
    std::vector<std::string> words;
    if (!each.why.empty())
      words.push_back(each.why + (each.remedy.empty() ? "" : ": ") + each.remedy);
    if (each.shared_bytes > each.bytes / 100 && !each.others.empty()) {
      words.push_back(fmt::format(
          "{} is also held by {}{}",
          each.shared_bytes == each.bytes ? "it" : format_bytes(each.shared_bytes),
          each.others[0] == kNativePath ? "native code" : clip(each.others[0], kLongestPath),
          each.others.size() == 1 ? "" : fmt::format(" and {} more", each.others.size() - 1)));
    }
    if (each.presumed_bytes > 0) {
      words.push_back(format_bytes(each.presumed_bytes) +
                      " is presumed, being newer than the last walk");
    }
    const bool has_line = each.line != kUnknown && each.line != kPreexisting;
    all.push_back({clip(each.path, kLongestPath), each.bytes, each.blocks,
                   has_line ? printable(base_name(each.line)) : "", join(words, "; "),
                   each.has_holder() && !each.remedy.empty()});
  }
  return all;
}

}  // namespace opmem::report
