// The cards that can be played. docs/virtual-gpu.md has the same list, README.md its sources.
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
inline constexpr Architecture kSm100{10, 0, 2048, 32, 233472, 1024};
inline constexpr Architecture kSm103{10, 3, 2048, 32, 233472, 1024};
inline constexpr Architecture kSm120{12, 0, 1536, 24, 102400, 1024};

struct Card {
  std::string_view key;
  const char* name;  ///< The driver's.
  /// The model, which a typed name must contain, and then words that it may contain besides those
  /// of `key` and `name`.
  std::string_view words;
  Architecture architecture;
  std::size_t bytes;  ///< As CUDA reports them, which is less than nvidia-smi does.
  int multiprocessors;
  int l2_mib;
  int clock_mhz;
  int memory_clock_mhz;
  int bus_bits;
};

constexpr std::size_t from_mib(std::size_t count) { return count << 20; }

/// Of the cards with one model, a name that does not choose gets the first.
inline constexpr std::array kCards{
    Card{"t4", "Tesla T4", "t4 16gb", kSm75, 15'642'329'088, 40, 4, 1590, 5001, 256},
    Card{"a10g", "NVIDIA A10G", "a10g 24gb", kSm86, from_mib(22'587), 80, 6, 1710, 6251, 384},
    Card{"a40", "NVIDIA A40", "a40 48gb", kSm86, from_mib(45'416), 84, 6, 1740, 7251, 384},
    Card{"a100", "NVIDIA A100-SXM4-80GB", "a100 sxm pcie", kSm80, 85'100'068'864, 108, 40, 1410,
         1593, 5120},
    Card{"a100-40gb", "NVIDIA A100-SXM4-40GB", "a100 sxm pcie", kSm80, 42'298'834'944, 108, 40,
         1410, 1215, 5120},
    Card{"l4", "NVIDIA L4", "l4 24gb", kSm89, 23'583'784'960, 58, 48, 2040, 6251, 192},
    Card{"l40s", "NVIDIA L40S", "l40s 48gb", kSm89, 47'576'711'168, 142, 96, 2520, 9001, 384},
    Card{"h20", "NVIDIA H20", "h20 96gb", kSm90, from_mib(97'285), 78, 60, 1980, 2619, 6144},
    Card{"h100", "NVIDIA H100 80GB HBM3", "h100 sxm sxm5", kSm90, 84'942'979'072, 132, 50, 1980,
         2619, 5120},
    Card{"h100-pcie", "NVIDIA H100 PCIe", "h100 80gb", kSm90, from_mib(81'008), 114, 50, 1755, 1593,
         5120},
    Card{"h100-nvl", "NVIDIA H100 NVL", "h100 94gb", kSm90, from_mib(95'334), 132, 60, 1785, 2619,
         6144},
    Card{"h200", "NVIDIA H200", "h200 141gb hbm3e sxm sxm5", kSm90, 150'109'880'320, 132, 60, 1980,
         3201, 6144},
    Card{"gh200", "NVIDIA GH200 480GB", "gh200 96gb", kSm90, 101'468'602'368, 132, 60, 1980, 2619,
         6144},
    Card{"b200", "NVIDIA B200", "b200 180gb 192gb sxm sxm6", kSm100, 191'502'876'672, 148, 126,
         1965, 3996, 7680},
    Card{"b300", "NVIDIA B300 SXM6 AC", "b300 288gb sxm", kSm103, 287'416'123'392, 148, 126, 2032,
         3996, 7680},
    Card{"gb200", "NVIDIA GB200", "gb200 nvl72", kSm100, 197'897'617'408, 152, 129, 2062, 3996,
         7936},
    Card{"gb300", "NVIDIA GB300", "gb300 nvl72", kSm103, 297'020'948'480, 152, 129, 2070, 3996,
         7936},
    Card{"rtx3060-12gb", "NVIDIA GeForce RTX 3060", "3060", kSm86, from_mib(11'931), 28, 2, 1777,
         7501, 192},
    Card{"rtx3090", "NVIDIA GeForce RTX 3090", "3090 24gb", kSm86, from_mib(24'259), 82, 6, 1695,
         9751, 384},
    Card{"rtx4060ti-16gb", "NVIDIA GeForce RTX 4060 Ti", "4060ti", kSm89, 16'722'821'120, 34, 32,
         2535, 9001, 128},
    Card{"rtx4080", "NVIDIA GeForce RTX 4080", "4080 16gb", kSm89, from_mib(16'049), 76, 64, 2505,
         11201, 256},
    Card{"rtx4090", "NVIDIA GeForce RTX 4090", "4090 24gb", kSm89, 25'250'627'584, 128, 72, 2520,
         10501, 384},
    Card{"rtx5090", "NVIDIA GeForce RTX 5090", "5090 32gb", kSm120, 33'660'534'784, 170, 96, 2407,
         14001, 512},
    Card{"rtx-a6000", "NVIDIA RTX A6000", "a6000 48gb", kSm86, from_mib(48'676), 84, 6, 1800, 8001,
         384},
    Card{"rtx6000-ada", "NVIDIA RTX 6000 Ada Generation", "6000ada 48gb", kSm89, from_mib(48'622),
         142, 96, 2505, 10001, 384},
    Card{"rtx-pro6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition",
         "pro6000 96gb workstation max q", kSm120, 101'974'081'536, 188, 128, 2430, 12481, 512},
};

struct Machine {
  const Card* card;
  int count;
};

/// Reads KEY[:COUNT].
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
