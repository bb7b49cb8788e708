// What torch.cuda.memory._dump_snapshot() writes, in a compact form.
#pragma once

#include <array>
#include <deque>

#include "import/parse/input.h"
#include "import/stacks.h"

namespace opmem::imports {

struct Entry {
  enum class Action : std::uint8_t {
    kOther,
    kAlloc,
    kFreeRequested,
    kFreeCompleted,
    kSegmentAlloc,
    kSegmentFree,
    kSegmentMap,
    kSegmentUnmap,
    kOutOfMemory,
    kAnnotate
  };

  std::uint64_t address = 0;  // For kOutOfMemory, the device's free bytes.
  std::int64_t size = 0;      // For a block, what was requested.
  std::int64_t time = 0;      // Microseconds since 1970, or 0 if the file has none.
  std::uint32_t stack = 0;
  TextId label = 0;  // The user's metadata.
  Action action = Action::kOther;
  bool in_private_pool = false;
};

struct FinalBlock {
  enum class State : std::uint8_t { kFree, kAllocated, kWaiting };

  std::uint64_t address = 0;
  std::int64_t size = 0;
  std::int64_t requested = 0;
  std::uint32_t stack = 0;
  State state = State::kFree;
};

struct Segment {
  std::uint64_t address = 0;
  std::int64_t size = 0;
  bool expandable = false;
  bool in_private_pool = false;
  bool has_frames = false;
};

struct DeviceDump {
  std::vector<std::uint32_t> trace;  // Into MemorySnapshot::entries.
  // These two are as they were when the snapshot was taken.
  std::vector<Segment> segments;
  std::vector<FinalBlock> blocks;  // Those that are not free.
  bool is_host = false;            // Pinned memory, where a block takes its whole segment.
};

/// An end of one of the user's `record_function`s.
struct Annotation {
  std::int64_t time = 0;
  TextId name = 0;
  bool begins = false;
};

/// The settings that decide how large a request's block is.
struct AllocatorSettings {
  std::uint64_t max_split_size = UINT64_MAX;
  bool expandable = false;
  std::array<std::int64_t, 16> divisions = {};  // For sizes from 1 MiB, 2 MiB, 4 MiB and so on.
};

struct MemorySnapshot {
  Texts texts;
  Stacks stacks;
  std::deque<Entry> entries;
  std::vector<DeviceDump> devices;  // By index; then the host, if the file has it.
  std::vector<Annotation> annotations;
  AllocatorSettings settings;
  // Only opmem's own export has these two. Its entries have their blocks' sizes.
  std::string device_type;
  std::string virtual_gpu;
};

/// Throws trace::FormatError.
MemorySnapshot read_snapshot(Input& input);

trace::Snapshot trace_of(MemorySnapshot snapshot, const Progress& progress);

}  // namespace opmem::imports
