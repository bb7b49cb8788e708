// Tells `opmem fit` and `opmem check` of a process that uses the card with no profile.
#include <dlfcn.h>
#include <opmem/detail/sandbox_messages.h>

#include <atomic>
#include <cstdlib>
#include <fstream>

#include "machine.h"

namespace opmem::virtual_gpu {

void report_if_unprofiled(bool has_listener) {
  static constinit std::atomic<bool> has_looked{false};  // Orders nothing.
  const char* const folder = std::getenv("OPMEM_RUN_DIR");
  if (has_looked.exchange(true) || has_listener || folder == nullptr) return;
  // Python has a listener once opmem has joined it. Another program needs only the library.
  const bool is_python = dlsym(RTLD_DEFAULT, "Py_IsInitialized") != nullptr;
  if (!is_python && dlopen("libopmem_profiler.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr) return;
  const std::string file =
      std::string(folder) + '/' + kUnprofiledPrefix + std::to_string(getpid()) + ".incomplete";
  detail::sandbox_messages::keep(file);
  std::ofstream(file) << program_invocation_short_name << " used the GPU, and is not profiled: "
                      << (is_python ? "opmem joins no Python that has -I, -E or -S, nor one that "
                                      "has a PYTHONPATH of its own and no opmem installed\n"
                                    : "it is not Python, and does not link opmem\n");
}

}  // namespace opmem::virtual_gpu
