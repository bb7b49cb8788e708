#pragma once

#include <opmem/options.h>

#include <map>
#include <memory>
#include <mutex>

#include "os/clock.h"
#include "os/process.h"
#include "record/described_blocks.h"
#include "record/found_blocks.h"
#include "record/plans/running_functions.h"
#include "record/samples/step_samples.h"
#include "record/samples/walks.h"
#include "record/stacks/native_stacks.h"
#include "trace/stream_writer.h"

namespace opmem::record {

class Log;

/// What a recording needs from its profile.
class Sink : public trace::ChunkSupply {
 public:
  /// Call after recording a failed allocation. Returns whether the failure is new, and prints its
  /// report unless another profile already has.
  virtual bool explain_out_of_memory(bool was_told) = 0;
  /// Call after recording a walk. If the walk explains a failed allocation, prints that in the same
  /// way.
  virtual bool explain_walk(bool was_told) = 0;
  /// On all devices. It replays the trace so far. With `may_lag` it takes no pause, and may answer
  /// for an earlier moment, such as an earlier step's end.
  virtual std::int64_t live_bytes(bool may_lag) = 0;
  /// About how much memory the profile's events and tables take. It must not block.
  virtual std::int64_t own_bytes() const = 0;

 protected:
  ~Sink() = default;
};

/// The writing side of one profile: its options, clock, ticket counter and logs.
class Recording {
 public:
  Recording(ProfilerOptions options, Sink& sink);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// The log of a stream, which is made on first use.
  Log& log(std::uint32_t stream);
  /// Some existing log, for use once no thread is writing.
  Log& any_log() { return *logs_.begin()->second; }
  /// Of the native frames in all logs, likewise.
  std::set<NativeAddress> native_addresses() const;

  /// Every record with a lower ticket has been published, or is about to be.
  std::uint64_t next_ticket() const { return tickets.load(std::memory_order_acquire); }

  const ProfilerOptions options;
  const os::Clock clock;
  Sink& sink;

  // Set when it is attached, before any writer sees it.
  std::uint64_t id = 0;  // Rises with each profile.
  std::uint64_t owner_thread = 0;
  std::size_t bit = 0;  // Its own, in detail::running_profiles.
  /// Set if the profile takes heap blocks: those of this size or more, in this process.
  std::optional<std::size_t> heap_threshold;
  const std::int64_t process = os::process_id();

  FoundBlocks found_blocks{options.with_modules};
  DescribedBlocks described_blocks{options.with_tensors};
  RunningFunctions functions;
  StepSamples step_samples;
  std::mutex failure_mutex;
  WalkPace walk_pace;

  std::atomic<std::uint64_t> lost_events{0};         // A counter only.
  std::atomic<std::int64_t> sampling_debt{0};        // See sampling.h. Races only skew the budget.
  std::atomic<std::size_t> largest_sampled_free{0};  // Likewise.
  alignas(64) std::atomic<std::uint64_t> tickets{
      1};  // On its own cache line: all writers share it.

 private:
  alignas(64) std::mutex mutex_;
  std::map<std::uint32_t, std::unique_ptr<Log>> logs_;
};

}  // namespace opmem::record
