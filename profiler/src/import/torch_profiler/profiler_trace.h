// What torch.profiler's export_chrome_trace() writes, as far as it bears on memory.
#pragma once

#include <c10_mem/device.h>

#include <deque>
#include <optional>

#include "import/parse/input.h"
#include "import/parse/texts.h"

namespace opmem::imports {

// Times are nanoseconds, from any origin.

struct Span {
  std::int64_t start = 0;
  std::int64_t end = 0;
  TextId name = 0;
  TextId shapes = 0;            // Each input's rank, then its extents.
  std::int64_t node = -1;       // The number of the autograd node that it makes or runs.
  std::int32_t node_maker = 0;  // If it runs one: PyTorch's number for the thread that made it.
  bool is_users = false;
};

struct MemoryEvent {
  std::int64_t time = 0;
  std::int64_t bytes = 0;  // Negative for a free.
  std::optional<std::uint64_t> address;
  // The allocator's own sums after it, or -1.
  std::int64_t in_use = -1;
  std::int64_t reserved = -1;
  c10_mem::Device device;
  bool failed = false;
};

struct TracedThread {
  std::int64_t id = 0;
  std::vector<Span> scopes;
  std::vector<Span> functions;  // Python's. They nest with each other, and not with the scopes.
  std::vector<MemoryEvent> memory;
};

struct ProfilerTrace {
  Texts texts;
  std::deque<TracedThread> threads;
  std::int64_t process = 0;
  std::string host;
  std::optional<std::int64_t> rank;
  bool has_shapes = false;
  bool has_unknown_device = false;
};

/// Throws trace::FormatError.
ProfilerTrace read_profiler_trace(Input& input);

trace::Snapshot trace_of(ProfilerTrace traced, const Progress& progress);

}  // namespace opmem::imports
