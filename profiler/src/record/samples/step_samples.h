// Samples of the memory outside tensors: by step, and in a forked process.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace opmem::record {

class Log;

/// What can end a step. Later kinds take priority.
enum class StepKind : std::uint8_t { kCall, kOptimizer, kUser };

/// One recording's counts. Races only skew which steps are sampled.
struct StepSamples {
  std::array<std::atomic<std::uint64_t>, 3> steps = {};  // By StepKind.
  std::atomic<std::int64_t> spent_ns{0};                 // Of processor time.
  std::atomic<std::int64_t> resident{0};                 // In the latest sample.
  std::atomic<int> flat_samples{0};                      // In a row.
  std::atomic<std::int64_t> next_step_ns{0};
  std::atomic<std::int64_t> next_private_ns{0};
  bool is_forked = false;  // Set before any other thread writes.
};

/// Samples each of the first 64 steps, then 32 steps for each doubling of the step count.
/// While the resident set stays as it is, samples are also at least 10 ms apart.
void sample_step(Log& log, StepKind kind);

/// In a forked process, records the memory that it no longer shares. That reads its page tables, so
/// unless `forced`, samples are 200 times their cost apart.
void sample_private_memory(Log& log, bool forced);

}  // namespace opmem::record
