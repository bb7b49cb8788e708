#pragma once

#include <opmem/options.h>
#include <opmem/report.h>

#include <functional>
#include <memory>

namespace opmem {

/// A running profile. Profiles may nest and overlap, up to kMaxProfiles. Thread-safe.
class OPMEM_API Profiler {
 public:
  /// Starts at once. Throws Error if the trace file exists, std::invalid_argument for a bad option
  /// and std::length_error for one profile too many. A trace that cannot be written is no error:
  /// the profile says so on stderr and in its warnings, and goes on in memory.
  explicit Profiler(const ProfilerOptions& options = {});
  Profiler(Profiler&& other) noexcept;
  Profiler& operator=(Profiler&& other) noexcept;
  /// Stops the profile if it is running.
  ~Profiler();

  /// The results so far. Scopes that are open count as if they ended now.
  Report report() const;

  /// Marks the end of a step in this profile alone. opmem::step() marks one in all.
  void step();

  /// Stops, and returns the results. Later calls return the same.
  Report stop();

 private:
  class Impl;
  Impl& impl() const;

  std::unique_ptr<Impl> impl_;
};

struct LoadOptions {
  /// Called as the file is read, with the share that is done: 0 to 1.
  std::function<void(double)> on_progress = {};
};

/// Reads a trace file, also one still being written or left by a killed process. It also takes a
/// PyTorch memory snapshot or a torch.profiler trace, and any of them gzipped. Throws Error.
OPMEM_API Report load(const std::filesystem::path& path, const LoadOptions& options = {});

}  // namespace opmem
