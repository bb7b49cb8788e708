#include <c10_mem/device.h>

#include <algorithm>
#include <charconv>

namespace c10_mem {
namespace {

// Only these may go without an index, so that a misspelled word is an error and no empty device.
constexpr std::array<std::string_view, 16> kWellKnownTypes = {
    "cuda", "hip", "hpu",  "ipu",  "maia",   "metal", "mlu", "mps",
    "mtia", "npu", "musa", "rocm", "vulkan", "tpu",   "xla", "xpu"};

}  // namespace

Device Device::parse(std::string_view text) {
  if (text == "cpu") return kCPU;
  if (std::find(kWellKnownTypes.begin(), kWellKnownTypes.end(), text) != kWellKnownTypes.end()) {
    return {text, 0};
  }
  const std::size_t colon = text.find(':');
  if (colon != std::string_view::npos && is_accelerator_type(text.substr(0, colon))) {
    const char* const last = text.data() + text.size();
    int index = 0;
    const auto [end, error] = std::from_chars(text.data() + colon + 1, last, index);
    if (error == std::errc{} && end == last && index >= 0 && index < kMaxCudaDevices) {
      return {text.substr(0, colon), index};
    }
  }
  throw std::invalid_argument("unknown device '" + std::string(text) +
                              "': use 'cpu', 'cuda', or a type and an index from 0 to 254, as in "
                              "'cuda:0' or 'xpu:1'");
}

std::string Device::str() const {
  return is_cpu() ? "cpu" : std::string(type()) + ':' + std::to_string(index());
}

}  // namespace c10_mem
