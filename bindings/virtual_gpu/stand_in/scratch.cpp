// Small tensors are computed by torch's CPU kernels, whose temporaries a real card would not need.
// They come from an allocator of their own, so that no profiler takes them for the program's.
#include <dlfcn.h>

#include "exported.h"
#include "machine.h"

#define OPMEM_GET_CPU_ALLOCATOR "_ZN3c1015GetCPUAllocatorEv"

namespace opmem::virtual_gpu {
namespace {

constinit thread_local void* lent_allocator = nullptr;

}  // namespace

OPMEM_BEGIN_EXPORTS

void opmem_virtual_gpu_lend_allocator(void* allocator) { lent_allocator = allocator; }

void* get_cpu_allocator() asm(OPMEM_GET_CPU_ALLOCATOR);
void* get_cpu_allocator() {
  static const auto real = reinterpret_cast<void* (*)()>(
      dlsym(dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD), OPMEM_GET_CPU_ALLOCATOR));
  return lent_allocator != nullptr ? lent_allocator : real();
}

OPMEM_END_EXPORTS

}  // namespace opmem::virtual_gpu
