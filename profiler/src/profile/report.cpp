#include "export/formats.h"
#include "report/growth.h"
#include "report/rows.h"
#include "report/timeline.h"
#include "report/views.h"
#include "report/warnings.h"

namespace opmem {

using c10_mem::Device;

Rows Report::key_averages(const GroupBy& group_by) const {
  return report::key_averages(*data_, group_by);
}

Events Report::events() const { return report::events(*data_); }

std::vector<Device> Report::devices() const { return report::devices(data_->state); }

Totals Report::totals(Device device) const { return report::totals(data_->state, device); }

MemoryView Report::peak(Device device) const { return report::peak(data_->state, device); }

MemoryView Report::live(Device device) const { return report::live(data_->state, device); }

std::vector<Growth> Report::growth(Device device) const {
  return report::growth(data_->state, device);
}

std::vector<OutOfMemoryReport> Report::out_of_memory() const {
  return report::out_of_memory(data_->state);
}

std::vector<Warning> Report::warnings() const { return report::warnings(*data_); }

void Report::export_to(const std::filesystem::path& path, const ExportOptions& options) const {
  exports::write({this, 1}, path, options);
}

Process Report::process() const { return report::process(data_->state); }

std::string Report::json() const { return exports::json_of(*data_); }

void export_to(std::span<const Report> reports, const std::filesystem::path& path,
               const ExportOptions& options) {
  exports::write(reports, path, options);
}

}  // namespace opmem
