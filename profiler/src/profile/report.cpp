// The public queries. Each finds a value, and has its text rendered.
#include <opmem/detail/devices.h>
#include <opmem/detail/notes.h>

#include "findings/growth/growing_sites.h"
#include "findings/retainers/retainers.h"
#include "os/terminal.h"
#include "query/rows.h"
#include "query/timeline.h"
#include "query/views.h"
#include "render/exports/formats.h"
#include "render/text/failure_text.h"
#include "render/text/fix_text.h"
#include "render/text/retainer_text.h"
#include "render/text/summary.h"
#include "render/text/view_text.h"
#include "render/text/warnings.h"

namespace opmem {

using c10_mem::Device;

std::string Report::summary(std::optional<Device> device) const {
  return report::summary(*this, {.device = device, .width = os::terminal_width()});
}

Rows Report::key_averages(const GroupBy& group_by) const {
  Rows rows = report::key_averages(*data_, group_by);
  rows.footer.warnings = warnings();
  return rows;
}

Events Report::events(std::optional<Device> device) const { return report::events(*this, device); }

std::vector<Device> Report::devices() const { return report::devices(data_->state); }

Totals Report::totals(Device device) const { return report::totals(data_->state, device); }

MemoryView Report::peak(Device device) const {
  MemoryView view = report::peak(data_->state, device);
  view.text = report::peak_view_text(data_->state, view, report::usual_rows(view));
  return view;
}

MemoryView Report::peak(Device device, const Within& within) const {
  if (!report::is_set(within)) return peak(device);
  report::PartPeak part = report::peak_within(*data_, device, within);
  part.view.text = report::peak_view_text(data_->state, part, report::usual_rows(part.view));
  return std::move(part.view);
}

MemoryView Report::live(Device device) const {
  MemoryView view = report::live(data_->state, device);
  view.text = report::live_view_text(data_->state, view, report::usual_rows(view));
  return view;
}

std::vector<Retainer> Report::retainers(std::optional<Device> device) const {
  const report::Retainers found(data_->state, device ? *device : detail::main_device(*this));
  std::vector<Retainer> all;
  for (const report::RetainerFacts& each : found.all())
    all.push_back(report::public_retainer(each));
  return all;
}

std::vector<Growth> Report::growth(Device device) const {
  return report::growth(data_->state, device);
}

std::vector<OutOfMemoryReport> Report::out_of_memory() const {
  std::vector<OutOfMemoryReport> all;
  for (const report::FailedAllocation& each : report::failed_allocations(data_->state))
    all.push_back(report::public_failure(data_->state, each));
  return all;
}

std::vector<Fix> Report::advice(std::optional<Device> device,
                                std::optional<std::int64_t> budget) const {
  const report::Advice found =
      report::advise(*this, device ? *device : detail::main_device(*this), budget);
  std::vector<Fix> all;
  all.reserve(found.fixes.size());
  for (const report::PredictedFix& each : found.fixes)
    all.push_back(report::public_fix(found, each));
  return all;
}

std::vector<Warning> Report::warnings() const { return report::warnings(*data_); }

void Report::export_to(const std::filesystem::path& path, const ExportOptions& options) const {
  exports::write({this, 1}, path, options);
}

Process Report::process() const { return report::process(data_->state); }

std::string Report::json() const { return exports::json_of(*this); }

std::string detail::note_of(const Report& report, const char* key) {
  return report.data().state.process.note(key);
}

std::optional<std::int64_t> detail::rss_at_most(const Report& report) {
  const auto& last = report.data().state.analyses.system.devices[replay::kCpu].last;
  return last && last->system_high >= 0 ? std::optional(last->system_high) : std::nullopt;
}

std::int64_t detail::peak_of_new_blocks(const Report& report, Device device) {
  const report::DeviceState held(report.data().state, device);
  const replay::Ledger& at_peak = held.peak.highest.moment.ledger;
  return std::max(at_peak.live - at_peak.preexisting,
                  report.data().state.analyses.new_blocks_peak.devices[held.id]);
}

void export_to(std::span<const Report> reports, const std::filesystem::path& path,
               const ExportOptions& options) {
  exports::write(reports, path, options);
}

}  // namespace opmem
