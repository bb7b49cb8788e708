// In format 1 a header has the kind in bits 0 to 7 and the delay in bits 8 to 31. The kind implies
// the length, and an extent's device is 0 for the CPU, or else the CUDA ordinal plus 1.
#include <array>
#include <cstring>

#include "trace/snapshot.h"
#include "trace/version_1/translate.h"

namespace opmem::trace::version_1 {
namespace {

struct OldKind {
  std::uint8_t new_kind = 0;  // 0 if there is no such kind.
  std::uint8_t length = 0;
  int extent = -1;  // Which word of the payload is one.
};

constexpr std::uint8_t kOldClock = 1;
constexpr std::uint8_t kOldDefine = 2;  // Its argument is its length.
constexpr std::uint8_t kOldFree = 18;

constexpr std::array<OldKind, 36> kOldKinds = {{
    {},          {1, 1},      {2},         {3},         {4},
    {5},         {6},         {7},         {8},  // Up to the tag.
    {},          {},          {},          {},          {},
    {},          {},          {128, 2, 1}, {128, 3, 1}, {129, 2, 1},
    {130, 2, 1}, {131, 3, 1}, {132, 2, 1},  // Blocks, from 16.
    {133, 1},    {134, 1},    {135, 1},    {136, 1},    {137, 1},
    {138, 1},    {139, 1},  // Steps to links, from 22.
    {140, 6, 1}, {141, 3, 0}, {142, 1, 0}, {143, 1},    {144, 1},
    {145},       {146},  // The rest, from 29.
}};

constexpr std::uint64_t new_header(std::uint64_t kind, std::uint64_t length, std::uint64_t delay,
                                   std::uint64_t argument) {
  return kind | length << 8 | delay << 12 | argument << 32;
}

// Device number 1 stands for whichever CUDA device a record has.
void name_cuda_device(std::uint64_t ordinal, std::vector<std::uint64_t>& out) {
  const std::string name = "cuda:" + std::to_string(ordinal);
  std::uint64_t word = 0;
  std::memcpy(&word, name.data(), name.size());
  out.insert(out.end(), {new_header(9, 1, 0, 1), word});
}

}  // namespace

std::vector<std::uint64_t> translate_records(std::span<const std::uint64_t> words,
                                             std::int64_t time) {
  constexpr std::uint64_t kLongLength = 15;
  constexpr std::uint64_t kLongestDelay = (1 << 20) - 1;
  constexpr int kDeviceShift = 48;
  constexpr std::uint64_t kSizeIsGuess = std::uint64_t{1}
                                         << 56;  // Format 1 checked no free's size.
  std::vector<std::uint64_t> out;
  out.reserve(words.size());
  std::uint64_t named_device = 0;

  while (!words.empty()) {
    const std::uint8_t old_kind = words[0] & 0xFF;
    std::uint64_t delay = words[0] >> 8 & 0xFFFFFF;
    const std::uint64_t argument = words[0] >> 32;
    const OldKind kind = old_kind < kOldKinds.size() ? kOldKinds[old_kind] : OldKind{};
    const std::uint64_t length = old_kind == kOldDefine ? argument : kind.length;
    if (kind.new_kind == 0 || length >= words.size()) throw FormatError("a record is malformed");
    const std::span payload = words.subspan(1, length);
    words = words.subspan(1 + length);

    time = static_cast<std::int64_t>(old_kind == kOldClock ? payload[0] : time + delay);
    if (delay > kLongestDelay) {
      out.insert(out.end(), {new_header(1, 1, 0, 0), static_cast<std::uint64_t>(time)});
      delay = 0;
    }
    const std::uint64_t device = kind.extent < 0 ? 0 : payload[kind.extent] >> kDeviceShift & 0xFF;
    if (device != 0 && std::exchange(named_device, device) != device) {
      name_cuda_device(device - 1, out);
    }
    out.push_back(new_header(kind.new_kind, std::min(length, kLongLength), delay, argument));
    if (length >= kLongLength) out.push_back(length);
    const auto copy = out.insert(out.end(), payload.begin(), payload.end());
    if (device != 0) copy[kind.extent] -= (device - 1) << kDeviceShift;
    if (old_kind == kOldFree) copy[1] |= kSizeIsGuess;
  }
  return out;
}

}  // namespace opmem::trace::version_1
