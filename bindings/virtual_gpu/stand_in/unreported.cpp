#include "unreported.h"

#include <dlfcn.h>

#include <map>
#include <string_view>

#include "exported.h"
#include "machine.h"

namespace opmem::virtual_gpu {
namespace {

struct Taken {
  std::size_t bytes = 0;
  std::uint64_t number = 0;  // From 1, in order of taking.
};

struct Unreported {
  std::map<const char*, Taken> live;
  Taken newest_released;
  std::uint64_t count = 0;
};

// It reports its blocks, or else the adapter has a warning of its own.
bool is_torchs_allocator(const void* code) {
  Dl_info library{};
  return dladdr(code, &library) != 0 && library.dli_fname != nullptr &&
         std::string_view(library.dli_fname).ends_with("/libc10_cuda.so");
}

}  // namespace

void note_taken(const void* key, std::size_t bytes, const void* caller) {
  if (bytes == 0 || is_torchs_allocator(caller)) return;
  const std::lock_guard lock(tables_mutex());
  auto& unreported = lasting<Unreported>();
  unreported.live[static_cast<const char*>(key)] = {bytes, ++unreported.count};
}

void note_mapped(const void* handle, const void* address) {
  const std::lock_guard lock(tables_mutex());
  auto& live = lasting<Unreported>().live;
  if (const auto node = live.extract(static_cast<const char*>(handle))) {
    live[static_cast<const char*>(address)] = node.mapped();
  }
}

void note_released(const void* key) {
  const std::lock_guard lock(tables_mutex());
  auto& unreported = lasting<Unreported>();
  const auto node = unreported.live.extract(static_cast<const char*>(key));
  if (node && node.mapped().number > unreported.newest_released.number) {
    unreported.newest_released = node.mapped();
  }
}

// profiler/src/os/virtual_card.cpp finds these by name.
OPMEM_BEGIN_EXPORTS

void opmem_virtual_gpu_reported(const char* address, std::size_t bytes) {
  const std::lock_guard lock(tables_mutex());
  auto& live = lasting<Unreported>().live;
  auto first = live.upper_bound(address);
  if (first != live.begin() && address < std::prev(first)->first + std::prev(first)->second.bytes) {
    --first;
  }
  while (first != live.end() && first->first < address + bytes) first = live.erase(first);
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
