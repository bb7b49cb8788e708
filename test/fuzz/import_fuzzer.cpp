// Feeds the readers of PyTorch's snapshots and traces whole files, from import_seeds.py on.
#include <opmem/opmem.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>

// NOLINTNEXTLINE(readability-identifier-naming): this is libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size)) {
    std::abort();
  }
  const std::string path = "/proc/self/fd/" + std::to_string(file);
  try {
    const opmem::Report report = opmem::load(path);
    report.out_of_memory();
    report.peak(report.devices().back());
    constexpr std::array kFormats = {"json", "pprof", "chrome", "snapshot"};
    if (size % 4 == 0) report.export_to("/dev/null", {kFormats[size / 4 % kFormats.size()]});
  } catch (const opmem::Error& error) {
    // A clear error is a right answer, unless it is of the trace that the import wrote. Only the
    // start of the cause tells: the rest may quote the file.
    const std::string_view message = error.what();
    if (message.starts_with("cannot read " + path + ": a record ")) std::abort();
  }
  return 0;
}
