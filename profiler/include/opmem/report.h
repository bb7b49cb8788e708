#pragma once

#include <opmem/memory_view.h>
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
};

/// A site whose live bytes keep rising from step to step.
struct Growth {
  std::string line;
  std::string op;
  std::int64_t bytes_per_step = 0;
  std::int64_t bytes = 0;  ///< What it holds now.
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

struct ExportOptions {
  /// "pprof", "chrome", "json", "csv", "snapshot" or "html". Empty goes by the file's ending.
  std::string format = {};
  /// For the formats that hold one device or one kind of device. By default: CUDA if it was used.
  std::optional<c10_mem::Device> device = {};
};

namespace detail {
struct ReportData;
}

/// A profile's results at one instant. Immutable, thread-safe and cheap to copy.
class OPMEM_API Report {
 public:
  explicit Report(std::shared_ptr<const detail::ReportData> data) : data_(std::move(data)) {}

  Rows key_averages(const GroupBy& group_by = {}) const;
  /// Reads the trace again. Throws Error if a running profile has since reused that part of a file.
  Events events() const;

  /// The CPU, and each CUDA device that was used.
  std::vector<c10_mem::Device> devices() const;
  Totals totals(c10_mem::Device device = c10_mem::kCPU) const;
  MemoryView peak(c10_mem::Device device = c10_mem::kCPU) const;
  MemoryView live(c10_mem::Device device = c10_mem::kCPU) const;
  /// Largest first. It needs at least four steps.
  std::vector<Growth> growth(c10_mem::Device device = c10_mem::kCPU) const;
  /// The latest failure at each of up to eight sites, oldest first.
  std::vector<OutOfMemoryReport> out_of_memory() const;

  Process process() const;

  /// Empty when every figure is exact.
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
