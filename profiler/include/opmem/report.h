#pragma once

#include <opmem/advice.h>
#include <opmem/memory_view.h>
#include <opmem/retainer.h>
#include <opmem/rows.h>

#include <filesystem>
#include <memory>
#include <span>

namespace opmem {

struct Totals {
  std::int64_t allocated = 0;
  std::int64_t freed = 0;
  std::int64_t net = 0;
  std::int64_t peak = 0;  ///< The highest sum of live blocks, over all threads.
  std::int64_t allocations = 0;
  std::int64_t frees = 0;
  std::int64_t peak_reserved = 0;  ///< The most that its pools held at once; 0 with no pool.
};

/// A site whose live bytes keep rising from step to step.
struct Growth {
  std::string line;
  std::string op;
  std::int64_t bytes_per_step = 0;
  std::int64_t bytes = 0;                   ///< What it holds now.
  std::optional<std::string> held_by = {};  ///< The path of its retainer, if a walk found one.
};

/// An allocation that failed.
struct OutOfMemoryReport {
  c10_mem::Device device;
  std::int64_t requested = 0;
  std::string op;
  std::string line;
  std::int64_t held = 0;  ///< Live bytes just then.
  /// Pools held enough free bytes for the request, but in smaller pieces.
  bool fragmentation = false;
  std::string text;  ///< As it was printed.
};

/// The process that was profiled.
struct Process {
  std::int64_t pid = 0;
  std::string host;
  std::string command;
  std::optional<std::int64_t> rank;      ///< From RANK, or MPI's or Slurm's variable.
  std::optional<std::int64_t> peak_rss;  ///< The highest resident set seen during the profile.
  double seconds = 0;                    ///< From the profile's start to its last event.
  /// Under `opmem run --heap`: heap blocks smaller than this are left out.
  std::optional<std::int64_t> heap_threshold;
};

/// A part of a profile. Those that are set must all hold.
struct Within {
  std::optional<std::int64_t> step = {};  ///< From 1.
  std::optional<std::string> phase = {};  ///< A key of MemoryView::phases.
  std::optional<std::string> scope = {};  ///< While a scope or an op of this name is open.
};

struct ExportOptions {
  /// "pprof", "chrome", "json", "csv", "snapshot" or "html". Empty goes by the file's ending.
  std::string format = {};
  /// For the formats that hold one device or one kind of device. By default: accelerators, if any.
  std::optional<c10_mem::Device> device = {};
};

namespace detail {
struct ReportData;
}

/// A profile's results at one instant. Immutable, thread-safe and cheap to copy.
class OPMEM_API Report {
 public:
  explicit Report(std::shared_ptr<const detail::ReportData> data) : data_(std::move(data)) {}

  /// The conclusions on one screen, as wide as the terminal. By default they are for the main
  /// device: the accelerator with the highest peak, else the CPU.
  std::string summary(std::optional<c10_mem::Device> device = {}) const;

  Rows key_averages(const GroupBy& group_by = {}) const;
  /// Reads the trace again. Throws Error if a running profile has since reused that part of a file.
  /// With a device, it leaves out every other accelerator's bytes.
  Events events(std::optional<c10_mem::Device> device = {}) const;

  /// The CPU, and each accelerator that was used.
  std::vector<c10_mem::Device> devices() const;
  Totals totals(c10_mem::Device device = c10_mem::kCPU) const;
  MemoryView peak(c10_mem::Device device = c10_mem::kCPU) const;
  /// The highest instant within that part, which reads the trace again. Throws
  /// std::invalid_argument if there is no such part, and Error if the trace no longer holds it.
  MemoryView peak(c10_mem::Device device, const Within& within) const;
  MemoryView live(c10_mem::Device device = c10_mem::kCPU) const;
  /// What keeps the live blocks alive, largest first. They sum to the live bytes. The device is by
  /// default the accelerator with the highest peak, else the CPU.
  std::vector<Retainer> retainers(std::optional<c10_mem::Device> device = {}) const;
  /// Largest first. It needs four steps; with none, a site's rate is that of each block it gains.
  std::vector<Growth> growth(c10_mem::Device device = c10_mem::kCPU) const;
  /// The latest failure at each of up to eight sites, oldest first.
  std::vector<OutOfMemoryReport> out_of_memory() const;

  /// Changes that lower the peak, largest saving first. With a budget in bytes: those to apply in
  /// turn, least costly first. It needs `with_tensors`, and reads the trace again. The device is by
  /// default the accelerator with the highest peak, or else the CPU.
  std::vector<Fix> advice(std::optional<c10_mem::Device> device = {},
                          std::optional<std::int64_t> budget = {}) const;

  Process process() const;

  /// What opmem knows to make a figure inexact. It cannot detect every cause.
  std::vector<Warning> warnings() const;

  /// Writes the whole file or nothing. Throws Error, or std::invalid_argument for an unknown
  /// format.
  void export_to(const std::filesystem::path& path, const ExportOptions& options = {}) const;

  /// What the "json" format holds.
  std::string json() const;

  /// Private.
  const detail::ReportData& data() const { return *data_; }

 private:
  std::shared_ptr<const detail::ReportData> data_;
};

/// Exports several processes. "html" holds them all; the other formats hold the first.
OPMEM_API void export_to(std::span<const Report> reports, const std::filesystem::path& path,
                         const ExportOptions& options = {});

}  // namespace opmem
