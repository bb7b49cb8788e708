#pragma once

#include <c10_mem/api.h>

#include <compare>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace c10_mem {

/// Where a block lives: host memory (the default), or one CUDA device.
class C10_MEM_API Device {
 public:
  static constexpr int kMaxCudaDevices = 255;

  constexpr Device() = default;

  /// The CUDA device with this ordinal. Throws std::invalid_argument if it is out of range.
  static constexpr Device cuda(int index = 0) {
    if (index < 0 || index >= kMaxCudaDevices) {
      throw std::invalid_argument("a CUDA device index must be between 0 and 254");
    }
    Device device;
    device.index_ = static_cast<std::int16_t>(index);
    return device;
  }

  /// Reads "cpu", "cuda" or "cuda:N". Throws std::invalid_argument for anything else.
  static Device parse(std::string_view text);

  constexpr bool is_cpu() const { return index_ < 0; }
  constexpr bool is_cuda() const { return index_ >= 0; }

  /// The CUDA ordinal, or -1 for the CPU.
  constexpr int index() const { return index_; }

  /// "cpu" or "cuda:N".
  std::string str() const;

  constexpr auto operator<=>(const Device&) const = default;  // NOLINT(modernize-use-nullptr)

 private:
  std::int16_t index_ = -1;
};

inline constexpr Device kCPU{};

}  // namespace c10_mem
