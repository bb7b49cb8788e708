#include <c10_mem/device.h>

#include <charconv>

namespace c10_mem {

Device Device::parse(std::string_view text) {
  constexpr std::string_view kPrefix = "cuda:";
  if (text == "cpu") return kCPU;
  if (text == "cuda") return cuda(0);
  if (text.starts_with(kPrefix)) {
    const char* const last = text.data() + text.size();
    int index = 0;
    const auto [end, error] = std::from_chars(text.data() + kPrefix.size(), last, index);
    if (error == std::errc{} && end == last && index >= 0 && index < kMaxCudaDevices) {
      return cuda(index);
    }
  }
  throw std::invalid_argument("unknown device '" + std::string(text) +
                              "': use 'cpu', 'cuda', or 'cuda:0' to 'cuda:254'");
}

std::string Device::str() const { return is_cpu() ? "cpu" : "cuda:" + std::to_string(index_); }

}  // namespace c10_mem
