#include "render/exports/formats.h"

#include <fmt/core.h>
#include <opmem/detail/devices.h>
#include <opmem/detail/notes.h>

#include <algorithm>
#include <array>

#include "strings/strings.h"

namespace opmem::exports {
namespace {

struct Format {
  std::string_view name;
  std::string_view ending;  // Empty if no file name implies it.
  void (*write)(const Job&, Output&);
};

constexpr std::array kFormats = {
    Format{"chrome", "", write_chrome},     Format{"csv", ".csv", write_csv},
    Format{"html", ".html", write_html},    Format{"json", ".json", write_json},
    Format{"pprof", ".pb.gz", write_pprof}, Format{"snapshot", ".pickle", write_snapshot},
};

const Format& choose(const std::string& name, const std::string& path) {
  std::string file = path;
  std::transform(file.begin(), file.end(), file.begin(), [](char c) {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  });
  std::vector<std::string> known;
  for (const Format& format : kFormats) {
    const std::string ending(format.ending);
    const bool implied =
        !ending.empty() && (file.ends_with(ending) || file.ends_with(ending + ".gz"));
    if (name.empty() ? implied : name == format.name) return format;
    known.push_back(std::string(format.name) + (ending.empty() ? "" : " (" + ending + ")"));
  }
  throw std::invalid_argument(fmt::format(
      "{}: the formats are {}",
      name.empty() ? fmt::format("cannot tell a format from '{}'", report::printable(path))
                   : fmt::format("unknown format '{}'", report::printable(name)),
      report::join(known, ", ")));
}

}  // namespace

std::vector<c10_mem::Device> Job::devices_of_one_type() const {
  if (options.device) return {*options.device};
  std::vector<c10_mem::Device> devices = first().devices();
  c10_mem::Device main = detail::main_device(first());
  // A profile that allocated nothing still has the segments that a pool held.
  for (const c10_mem::Device device : devices) {
    const Totals totals = first().totals(main);
    if (totals.peak == 0 && first().totals(device).peak_reserved > totals.peak_reserved)
      main = device;
  }
  std::erase_if(devices, [&](c10_mem::Device device) { return device.type() != main.type(); });
  return devices;
}

std::string Job::virtual_gpu() const { return detail::note_of(first(), detail::kVirtualGpuNote); }

void write(std::span<const Report> reports, const std::filesystem::path& path,
           const ExportOptions& options) {
  if (reports.empty()) throw std::invalid_argument("there is no report to export");
  const Format& format = choose(options.format, path.native());
  Output output(path, format.name == "pprof" || path.extension() == ".gz");
  format.write({reports, options}, output);
  output.commit();
}

}  // namespace opmem::exports
