#include <fmt/format.h>
#include <opmem/detail/devices.h>

namespace opmem {

c10_mem::Device detail::main_device(const Report& report) {
  c10_mem::Device main = c10_mem::kCPU;
  for (const c10_mem::Device device : report.devices()) {
    const std::int64_t to_beat = main.is_cpu() ? 0 : report.totals(main).peak;
    if (!device.is_cpu() && report.totals(device).peak > to_beat) main = device;
  }
  return main;
}

c10_mem::Device detail::device_in(const Report& report, std::string_view name) {
  const c10_mem::Device device = c10_mem::Device::parse(name);
  std::vector<std::string> names;
  for (const c10_mem::Device used : report.devices()) {
    if (used.type() == device.type()) return device;
    names.push_back(used.str());
  }
  try {
    c10_mem::Device::parse(device.type());  // Only a well-known type may go without an index.
  } catch (const std::invalid_argument&) {
    throw std::invalid_argument(
        fmt::format("unknown device '{}': the profile has {}", name, fmt::join(names, ", ")));
  }
  return device;
}

}  // namespace opmem
