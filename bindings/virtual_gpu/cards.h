// The cards that can be played. docs/virtual-gpu.md has the same list.
#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <optional>
#include <string_view>

namespace opmem::virtual_gpu {

/// How the name of a run's file starts, if it tells of a process that used the card with no
/// profile.
inline constexpr const char* kUnprofiledPrefix = "unprofiled-";

/// Holds CARD:COUNT in every process of a run.
inline constexpr const char* kCardVariable = "OPMEM_VIRTUAL_GPU";
inline constexpr int kMaxCards = 16;

/// What a compute capability fixes, for one multiprocessor.
struct Architecture {
  int major;
  int minor;
  int threads;
  int blocks;
  int shared_bytes;
  int reserved_shared_bytes;  ///< Of each block.
};

inline constexpr Architecture kSm75{7, 5, 1024, 16, 65536, 0};
inline constexpr Architecture kSm80{8, 0, 2048, 32, 167936, 1024};
inline constexpr Architecture kSm86{8, 6, 1536, 16, 102400, 1024};
inline constexpr Architecture kSm89{8, 9, 1536, 24, 102400, 1024};
inline constexpr Architecture kSm90{9, 0, 2048, 32, 233472, 1024};

struct Card {
  std::string_view key;
  const char* name;
  Architecture architecture;
  std::size_t bytes;  ///< As CUDA reports them, which is less than nvidia-smi does.
  int multiprocessors;
  int l2_mib;
  int clock_mhz;
  int memory_clock_mhz;
  int bus_bits;
  const char* source;  ///< Of the name, the bytes and the multiprocessors, on GitHub.
};

inline constexpr std::array kCards{
    Card{"h100", "NVIDIA H100 80GB HBM3", kSm90, 84'942'979'072, 132, 50, 1980, 2619, 5120,
         "openxla/xla, xla/backends/gpu/target_config/specs/h100_sxm.txtpb"},
    Card{"h200", "NVIDIA H200 141GB HBM3e", kSm90, 151'397'597'184, 132, 50, 1980, 3750, 5120,
         "openxla/xla, xla/backends/gpu/target_config/specs/h200.txtpb"},
    Card{"a100", "NVIDIA A100-SXM4-80GB", kSm80, 85'100'068'864, 108, 40, 1410, 1593, 5120,
         "openxla/xla, xla/backends/gpu/target_config/specs/a100_sxm_80.txtpb"},
    Card{"a100-40gb", "NVIDIA A100-SXM4-40GB", kSm80, 42'298'834'944, 108, 40, 1410, 1215, 5120,
         "deviceQuery in bottlerocket-os/bottlerocket, pull request 3873"},
    Card{"l4", "NVIDIA L4", kSm89, 23'583'784'960, 58, 48, 2040, 6251, 192,
         "deviceQuery in bottlerocket-os/bottlerocket-kernel-kit, pull request 139"},
    Card{"a10g", "NVIDIA A10G", kSm86, std::size_t{22'587} << 20, 80, 6, 1710, 6251, 384,
         "torch.cuda.get_device_properties in a public notebook"},
    Card{"t4", "Tesla T4", kSm75, 15'642'329'088, 40, 4, 1590, 5001, 256,
         "deviceQuery under CUDA 12.5 in a public guide"},
    Card{"rtx4090", "NVIDIA GeForce RTX 4090", kSm89, 25'250'627'584, 128, 72, 2520, 10501, 384,
         "deviceQuery under CUDA 13.0 in the manual of GOCU"},
};

struct Machine {
  const Card* card;
  int count;
};

/// Reads CARD[:COUNT].
inline std::optional<Machine> parse_machine(std::string_view text) {
  const std::size_t colon = text.find(':');
  int count = 1;
  if (colon != std::string_view::npos) {
    const char* const end = text.data() + text.size();
    const auto [rest, error] = std::from_chars(text.data() + colon + 1, end, count);
    if (error != std::errc() || rest != end || count < 1 || count > kMaxCards) return std::nullopt;
  }
  for (const Card& card : kCards) {
    if (card.key == text.substr(0, colon)) return Machine{&card, count};
  }
  return std::nullopt;
}

}  // namespace opmem::virtual_gpu
