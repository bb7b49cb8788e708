#include "cli/traces/outline.h"

#include <fmt/core.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/secrets.h>
#include <opmem/detail/switches.h>

#include <algorithm>
#include <cstdlib>

#include "import/peak_doubt.h"
#include "profile/run_settings.h"
#include "strings/strings.h"

namespace opmem::cli {

Outline::Outline(std::filesystem::path file, const Report& report)
    : path(std::move(file)),
      process(report.process()),
      options(detail::parse_switches(detail::note_of(report, "options"))),
      warnings(report.warnings()),
      rss_at_most(detail::rss_at_most(report)),
      peak_doubt(
          std::strtoll(detail::note_of(report, imports::kPeakDoubtNote).c_str(), nullptr, 10)),
      is_imported(!detail::note_of(report, detail::kImportedNote).empty()),
      lacks_cpu(!detail::note_of(report, detail::kNoCpuNote).empty()),
      virtual_gpu(detail::note_of(report, detail::kVirtualGpuNote)),
      run_id(detail::note_of(report, profile::run_settings::kRunNote)),
      run_command(
          detail::redacted_line(detail::note_of(report, profile::run_settings::kCommandNote))),
      local_ranks(detail::note_of(report, profile::run_settings::kLocalRanksNote)) {
  for (const c10_mem::Device device : report.devices()) {
    peaks[device] = {report.totals(device).peak, detail::peak_of_new_blocks(report, device)};
    weight += peaks[device].bytes;
  }
}

std::string Outline::label() const {
  const std::string where =
      is_imported ? report::printable(path.filename().native())
                  : fmt::format("pid {} on {}", process.pid, report::printable(process.host));
  return process.rank ? fmt::format("rank {} ({})", *process.rank, where) : where;
}

bool Outline::has_warning(std::string_view kind) const {
  return std::any_of(warnings.begin(), warnings.end(),
                     [&](const Warning& warning) { return warning.kind == kind; });
}

Outline::Peak Outline::peak(c10_mem::Device device) const {
  const auto found = peaks.find(device);
  return found == peaks.end() ? Peak{} : found->second;
}

}  // namespace opmem::cli
