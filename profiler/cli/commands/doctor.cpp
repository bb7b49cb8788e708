#include <fmt/core.h>

#include "cli/commands/commands.h"
#include "cli/process/system.h"
#include "fit/launch.h"
#include "strings/strings.h"

namespace opmem::cli {

// The checks run in Python. Without it, check only the installed files.
int doctor() {
  const std::filesystem::path checks = fit::program_folder().parent_path() / "_doctor";
  if (exists(checks)) supervisor::execute(own_python(), {own_python(), checks});
  int status = 0;
  for (const auto& [part, file] :
       {std::pair("opmem run", "opmem/signal-probe"), std::pair("--heap", "libopmem_heap.so")}) {
    const auto path = fit::library_folder() / file;
    if (exists(path)) {
      fmt::print("ok      {}: its files are installed\n", part);
    } else {
      fmt::print("BROKEN  {}: {} is missing. Install opmem again.\n", part,
                 report::printable(path.native()));
      status = 1;
    }
  }
  fmt::print(
      "absent  Python: this opmem is for C and C++. For PyTorch, JAX and NumPy, install the Python "
      "package, and run its opmem doctor.\n");
  return status;
}

}  // namespace opmem::cli
