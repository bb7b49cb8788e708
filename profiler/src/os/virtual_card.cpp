#include "os/virtual_card.h"

#include <dlfcn.h>

#include <array>
#include <bit>

namespace opmem::os {
namespace {

struct VirtualCard {
  void (*reported)(const void* address, std::size_t bytes);
  std::uint64_t (*mark)();
  std::size_t (*unreported_since)(std::uint64_t mark);
};

// The first call is a profile's start, so the loader is never asked inside an allocator.
const VirtualCard& virtual_card() {
  static const auto card = std::bit_cast<VirtualCard>(
      std::array{dlsym(RTLD_DEFAULT, "opmem_virtual_gpu_reported"),
                 dlsym(RTLD_DEFAULT, "opmem_virtual_gpu_mark"),
                 dlsym(RTLD_DEFAULT, "opmem_virtual_gpu_unreported_since")});
  return card;
}

}  // namespace

UnreportedCardMemory::UnreportedCardMemory() noexcept {
  if (virtual_card().mark != nullptr) mark_ = virtual_card().mark();
  dlerror();  // The program must not find our failed lookups there.
}

std::size_t UnreportedCardMemory::bytes() const noexcept {
  return virtual_card().unreported_since != nullptr ? virtual_card().unreported_since(mark_) : 0;
}

void tell_virtual_card(const void* address, std::size_t bytes) noexcept {
  if (virtual_card().reported != nullptr) virtual_card().reported(address, bytes);
}

}  // namespace opmem::os
