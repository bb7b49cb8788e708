// How callers find the driver's functions by name.
#include <dlfcn.h>

#include <algorithm>
#include <string>

#include "exported.h"
#include "machine.h"

namespace opmem::virtual_gpu {
namespace {

Status unsupported() { return kNotSupported; }

// torch looks up many functions that it never calls, and stops if one is missing.
Status find_function(const char* name, void** function, int* outcome) {
  static void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* found = dlsym(self, (std::string(name) + "_v2").c_str());
  if (found == nullptr) found = dlsym(self, name);
  give(outcome, 0);
  return give(function, found != nullptr ? found : reinterpret_cast<void*>(&unsupported));
}

// These ask as they load or plan, and do without.
bool needs_no_card(std::string_view file) {
  constexpr std::array kLibraries{"libnvrtc",  "libnvJitLink", "libcudnn",    "libcublas",
                                  "libcufft",  "libcusparse",  "libcusolver", "libcupti",
                                  "libcufile", "libnccl",      "libnvshmem",  "libcudart"};
  return std::any_of(kLibraries.begin(), kLibraries.end(),
                     [&](const char* library) { return file.starts_with(library); });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
OPMEM_BEGIN_EXPORTS

Status cudaGetDriverEntryPoint(const char* name, void** function, std::uint64_t /*flags*/,
                               int* outcome) {
  return find_function(name, function, outcome);
}
Status cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                        std::uint64_t /*flags*/, int* outcome) {
  return find_function(name, function, outcome);
}

// NVIDIA's own libraries take a function that is found for one that works.
Status cuGetProcAddress_v2(const char* name, void** function, int /*version*/,
                           std::uint64_t /*flags*/, int* outcome) {
  enum { kSymbolNotFound = 1 };
  find_function(name, function, outcome);
  if (*function != reinterpret_cast<void*>(&unsupported)) return kSuccess;
  give(outcome, kSymbolNotFound);
  return give(function, nullptr);
}

// The driver's undocumented side, which every copy of NVIDIA's runtime starts from.
Status cuGetExportTable(const void** table) {
  Dl_info caller{};
  if (dladdr(__builtin_return_address(0), &caller) != 0 && caller.dli_fname != nullptr) {
    const std::string_view path = caller.dli_fname;
    const std::string file(path.substr(path.rfind('/') + 1));
    if (!needs_no_card(file)) opmem_virtual_gpu_guess(GuessKind::kStaticRuntime, file.c_str());
  }
  give(table, nullptr);
  return kNotSupported;
}

OPMEM_END_EXPORTS
// NOLINTEND(readability-identifier-naming)

}  // namespace opmem::virtual_gpu
