// A memory profile for pprof.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "query/details.h"
#include "render/exports/formats.h"
#include "render/exports/pprof_writer.h"
#include "render/text/summary.h"
#include "strings/strings.h"

namespace opmem::exports {
namespace {

constexpr std::array<PprofWriter::SampleType, 5> kTypes = {{{"peak_space", "bytes"},
                                                            {"alloc_space", "bytes"},
                                                            {"alloc_objects", "count"},
                                                            {"inuse_space", "bytes"},
                                                            {"inuse_objects", "count"}}};

void write_site(PprofWriter& writer, c10_mem::Device device, const report::Site& site) {
  using report::printable;
  std::vector<PprofWriter::Frame> stack;
  for (const auto& [function, file, line] : site.stack) {
    stack.push_back({printable(function), printable(file), line});
  }
  const Attribution& owner = site.attribution;
  writer.sample(stack,
                std::array{site.peak_bytes, site.allocated_bytes, site.allocated_blocks,
                           site.live_bytes, site.live_blocks},
                {{"op", printable(owner.op)},
                 {"device", device.str()},
                 {"role", std::string(to_string(owner.role))},
                 {"source", owner.source},
                 {"module", printable(owner.module)},
                 {"shapes", fmt::format("{}", site.input_shapes)}});
}

}  // namespace

void write_pprof(const Job& job, Output& output) {
  const Report& report = job.first();
  PprofWriter writer(output, kTypes);
  for (const c10_mem::Device device : report.devices()) {
    if (job.options.device.value_or(device) != device) continue;
    report::for_each_site(report, device,
                          [&](const report::Site& site) { write_site(writer, device, site); });
  }
  if (const std::string machine = job.virtual_gpu(); !machine.empty())
    writer.comment(report::virtual_gpu_remark(machine));
  for (const Warning& warning : report.warnings())
    writer.comment(report::printable(warning.message));
  writer.duration(report::run_of(report).duration);
}

}  // namespace opmem::exports
