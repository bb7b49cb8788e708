#pragma once

#include <c10_mem/api.h>

#include <array>
#include <compare>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace c10_mem {

/// Where a block lives: host memory (the default), or an accelerator with a type and an index.
class C10_MEM_API Device {
 public:
  /// How many devices of one type there can be, be it CUDA or another.
  static constexpr int kMaxCudaDevices = 255;

  constexpr Device() = default;

  /// An accelerator, such as Device("xpu", 1). A type is a lower-case letter and up to 14 more
  /// letters, digits or underscores. Throws std::invalid_argument for a bad type or index.
  constexpr Device(std::string_view type, int index) {
    if (!is_accelerator_type(type)) {
      throw std::invalid_argument(
          "an accelerator's type is up to 15 lower-case letters, digits or underscores, as in "
          "'cuda' or 'xpu'");
    }
    if (index < 0 || index >= kMaxCudaDevices) {
      throw std::invalid_argument("a device index must be between 0 and 254");
    }
    for (std::size_t i = 0; i < type.size(); ++i) bytes_[i] = type[i];
    bytes_[kMaxType] = static_cast<char>(index);
  }

  /// The CUDA device with this ordinal. Throws std::invalid_argument if it is out of range.
  static constexpr Device cuda(int index = 0) {
    if (index < 0 || index >= kMaxCudaDevices) return {"cuda", index};
    Device device;  // Adapters ask for each tensor, so the name is not checked again.
    device.bytes_ = {'c', 'u', 'd', 'a'};
    device.bytes_[kMaxType] = static_cast<char>(index);
    return device;
  }

  /// Reads "cpu" or "TYPE:N", as in "cuda:0" or "npu:1". A well-known type alone, such as "cuda",
  /// has index 0. Throws std::invalid_argument for anything else.
  static Device parse(std::string_view text);

  constexpr bool is_cpu() const { return bytes_[0] == '\0'; }
  constexpr bool is_cuda() const { return type() == "cuda"; }

  /// "cpu", "cuda", "xpu" and so on. It lasts as long as this object.
  constexpr std::string_view type() const {
    const std::string_view padded(bytes_.data(), kMaxType);
    return is_cpu() ? "cpu" : padded.substr(0, padded.find('\0'));
  }

  /// The ordinal among the devices of its type, or -1 for the CPU.
  constexpr int index() const {
    return is_cpu() ? -1 : static_cast<unsigned char>(bytes_[kMaxType]);
  }

  /// "cpu" or "TYPE:N".
  std::string str() const;

  /// The CPU comes first, then the others by type and index.
  constexpr std::strong_ordering operator<=>(const Device& other) const {
    if (is_cpu() || other.is_cpu() || type() == other.type()) return index() <=> other.index();
    return type() <=> other.type();
  }
  constexpr bool operator==(const Device&) const = default;

 private:
  static constexpr std::size_t kMaxType = 15;

  static constexpr bool is_accelerator_type(std::string_view type) {
    for (const char c : type) {
      if ((c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '_') return false;
    }
    return !type.empty() && type.size() <= kMaxType && type[0] >= 'a' && type != "cpu";
  }

  // The type's name, so that a device means the same in every process and trace, then the index.
  alignas(8) std::array<char, kMaxType + 1> bytes_ = {};
};

inline constexpr Device kCPU{};

}  // namespace c10_mem
