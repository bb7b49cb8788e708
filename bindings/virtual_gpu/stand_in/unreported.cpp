#include "unreported.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <string_view>

#include "exported.h"
#include "memory.h"
#include "results.h"

namespace opmem::virtual_gpu {
namespace {

struct Taken {
  std::size_t bytes = 0;
  std::uint64_t number = 0;  // From 1, in order of taking.
  int device = 0;
};

// As OutsideUse, in profiler/fit/process_result.h.
struct Peaks {
  std::size_t bytes = 0;
  std::size_t card_bytes = 0;
  std::size_t refused = 0;

  bool operator==(const Peaks&) const = default;
};

struct DeviceUse {
  std::size_t live = 0;
  // A live block may yet be reported, so only a release makes `peaks.bytes` final.
  Peaks peaks;
  Peaks sent;
};

struct Unreported {
  std::map<const char*, Taken> live;
  Taken newest_released;
  std::uint64_t count = 0;
  std::array<DeviceUse, kMaxCards> of_device;
};

// It reports its blocks, or else the adapter has a warning of its own.
bool is_torchs_allocator(const void* code) {
  Dl_info library{};
  return dladdr(code, &library) != 0 && library.dli_fname != nullptr &&
         std::string_view(library.dli_fname).ends_with("/libc10_cuda.so");
}

// Each change is sent at once, since the process may be killed.
void send_changes(int device) {
  const std::size_t used = used_bytes(position_of(device));
  std::unique_lock lock(tables_mutex());
  DeviceUse& use = lasting<Unreported>().of_device[device];
  const std::size_t bytes = std::max(use.peaks.bytes, use.live);
  if (bytes != 0) use.peaks.card_bytes = std::max(use.peaks.card_bytes, used);
  const Peaks now{bytes, use.peaks.card_bytes, use.peaks.refused};
  if (std::exchange(use.sent, now) == now) return;
  lock.unlock();
  const nlohmann::json peaks = {{"device", device},
                                {"bytes", now.bytes},
                                {"card_bytes", now.card_bytes},
                                {"refused", now.refused}};
  send_result("outside", nlohmann::json::array({peaks}));
}

}  // namespace

void note_taken(const void* key, std::size_t bytes, int device, const void* caller) {
  if (bytes != 0 && !is_torchs_allocator(caller)) {
    const std::lock_guard lock(tables_mutex());
    auto& unreported = lasting<Unreported>();
    unreported.live[static_cast<const char*>(key)] = {bytes, ++unreported.count, device};
    DeviceUse& use = unreported.of_device[device];
    use.live += bytes;
    // A library's pool frees its cache and tries again, as torch's does.
    if (bytes >= use.peaks.refused) use.peaks.refused = 0;
  }
  send_changes(device);
}

void note_refused(std::size_t bytes, int device, const void* caller) {
  if (is_torchs_allocator(caller)) return;
  {
    const std::lock_guard lock(tables_mutex());
    lasting<Unreported>().of_device[device].peaks.refused = bytes;
  }
  send_changes(device);
}

void note_moved(const void* key, const void* new_key) {
  const std::lock_guard lock(tables_mutex());
  auto& live = lasting<Unreported>().live;
  if (const auto node = live.extract(static_cast<const char*>(key))) {
    live[static_cast<const char*>(new_key)] = node.mapped();
  }
}

void note_released(const void* key) {
  const std::lock_guard lock(tables_mutex());
  auto& unreported = lasting<Unreported>();
  const auto node = unreported.live.extract(static_cast<const char*>(key));
  if (!node) return;
  const Taken& taken = node.mapped();
  if (taken.number > unreported.newest_released.number) unreported.newest_released = taken;
  DeviceUse& use = unreported.of_device[taken.device];
  use.peaks.bytes = std::max(use.peaks.bytes, use.live);
  use.live -= taken.bytes;
}

// profiler/src/os/virtual_card.cpp finds these by name.
OPMEM_BEGIN_EXPORTS

void opmem_virtual_gpu_reported(const char* address, std::size_t bytes) {
  std::unique_lock lock(tables_mutex());
  auto& live = lasting<Unreported>().live;
  auto first = live.upper_bound(address);
  if (first != live.begin() && address < std::prev(first)->first + std::prev(first)->second.bytes) {
    --first;
  }
  std::optional<int> device;
  for (; first != live.end() && first->first < address + bytes; first = live.erase(first)) {
    device = first->second.device;
    lasting<Unreported>().of_device[*device].live -= first->second.bytes;
  }
  lock.unlock();
  if (device) send_changes(*device);
}

std::uint64_t opmem_virtual_gpu_mark() {
  const std::lock_guard lock(tables_mutex());
  return lasting<Unreported>().count;
}

std::size_t opmem_virtual_gpu_unreported_since(std::uint64_t mark) {
  const std::lock_guard lock(tables_mutex());
  const auto& unreported = lasting<Unreported>();
  const Taken& released = unreported.newest_released;
  std::size_t bytes = released.number > mark ? released.bytes : 0;
  for (const auto& [key, taken] : unreported.live) bytes += taken.number > mark ? taken.bytes : 0;
  return bytes;
}

OPMEM_END_EXPORTS

}  // namespace opmem::virtual_gpu
