// One function for each outside format.
#pragma once

#include <opmem/report.h>

#include "render/exports/output.h"

namespace opmem::exports {

struct Job {
  std::span<const Report> reports;  // At least one.
  const ExportOptions& options;

  const Report& first() const { return reports.front(); }

  /// For a format that knows devices only by their index: the one that was asked for, else the
  /// accelerators of the type that has the highest peak, else the CPU.
  std::vector<c10_mem::Device> devices_of_one_type() const;
  /// The name of the first report's virtual GPU, or nothing if it had none.
  std::string virtual_gpu() const;
};

void write_chrome(const Job& job, Output& output);
void write_csv(const Job& job, Output& output);
void write_html(const Job& job, Output& output);
void write_json(const Job& job, Output& output);
void write_pprof(const Job& job, Output& output);
void write_snapshot(const Job& job, Output& output);

std::string json_of(const Report& report);

/// Picks the format, and writes the whole file or nothing.
void write(std::span<const Report> reports, const std::filesystem::path& path,
           const ExportOptions& options);

}  // namespace opmem::exports
