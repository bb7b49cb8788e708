// A small summary of one trace, so that `opmem check` can hold thousands in memory.
#pragma once

#include <opmem/detail/doubts.h>
#include <opmem/options.h>
#include <opmem/report.h>

#include <map>

namespace opmem::cli {

struct Outline {
  struct Peak {
    std::int64_t bytes = 0;
    std::int64_t of_new_blocks = 0;  // Without those that are older than the profile.
  };

  Outline(std::filesystem::path file, const Report& report);

  /// "rank 1 (pid 4242 on node7)".
  std::string label() const;
  bool has_warning(std::string_view kind) const;
  /// Zero for a device that it did not use.
  Peak peak(c10_mem::Device device) const;

  std::filesystem::path path;
  Process process;
  ProfilerOptions options;
  std::vector<Warning> warnings;
  std::map<c10_mem::Device, Peak> peaks;  // Of the CPU, and each accelerator that was used.
  std::int64_t weight = 0;                // The sum of those.
  std::optional<std::int64_t> rss_at_most;
  std::int64_t peak_doubt;  // How much higher a peak may be than an imported file can show.
  bool is_imported;
  bool lacks_cpu;  // It was made from a file that cannot hold the CPU's memory.
  // These are notes, and are empty where the trace has none.
  std::string virtual_gpu;
  std::string run_id;
  std::string run_command;
  std::string local_ranks;
  std::vector<detail::Doubt> doubts;  // Only from load_outlines, for its claim.
};

}  // namespace opmem::cli
