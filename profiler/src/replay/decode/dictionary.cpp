#include "replay/decode/dictionary.h"

#include <algorithm>

namespace opmem::replay {

std::vector<std::int64_t> Dictionary::numbers(Id id) const {
  const std::string& bytes = texts[id];
  std::vector<std::int64_t> values(bytes.size() / sizeof(std::int64_t));
  bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(std::int64_t));
  return values;
}

c10_mem::Device Dictionary::device(Id id) const {
  return id == kCpu ? c10_mem::kCPU : c10_mem::Device::parse(devices[id]);
}

Id Dictionary::id_of(c10_mem::Device device) const {
  return device.is_cpu() ? kCpu : devices.find(device.str()).value_or(~Id{0});
}

bool Dictionary::is_valid() const {
  for (Id id = 1; id < stacks.size(); ++id) {
    if (stacks[id].caller >= id) return false;
  }
  return std::all_of(devices.values().begin() + 1, devices.values().end(), is_device_name);
}

bool is_device_name(std::string_view name) {
  try {
    return name != "cpu" && c10_mem::Device::parse(name).str() == name;
  } catch (const std::invalid_argument&) {
    return false;
  }
}

}  // namespace opmem::replay
