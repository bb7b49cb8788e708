// One function for each outside format.
#pragma once

#include "export/output.h"
#include "report/report_data.h"

namespace opmem::exports {

using detail::ReportData;

struct Job {
  std::span<const Report> reports;  // At least one.
  const ExportOptions& options;

  const ReportData& first() const { return reports.front().data(); }
};

void write_chrome(const Job& job, Output& output);
void write_csv(const Job& job, Output& output);
void write_html(const Job& job, Output& output);
void write_json(const Job& job, Output& output);
void write_pprof(const Job& job, Output& output);
void write_snapshot(const Job& job, Output& output);

std::string json_of(const ReportData& data);

/// Picks the format, and writes the whole file or nothing.
void write(std::span<const Report> reports, const std::filesystem::path& path,
           const ExportOptions& options);

}  // namespace opmem::exports
