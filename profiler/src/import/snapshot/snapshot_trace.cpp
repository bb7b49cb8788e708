#include <fmt/core.h>
#include <opmem/detail/notes.h>
#include <opmem/detail/switches.h>
#include <opmem/rows.h>

#include <algorithm>

#include "import/peak_doubt.h"
#include "import/snapshot/pool_writer.h"
#include "import/snapshot/snapshot_scopes.h"
#include "strings/strings.h"

namespace opmem::imports {
namespace {

c10_mem::Device device_of(const MemorySnapshot& snapshot, std::size_t index) {
  if (snapshot.devices[index].is_host || (snapshot.device_type == "cpu" && index == 0))
    return c10_mem::kCPU;
  try {
    return {snapshot.device_type.empty() ? "cuda" : snapshot.device_type, static_cast<int>(index)};
  } catch (const std::invalid_argument&) {
    throw trace::FormatError("its 'device_type' is no device's");
  }
}

// The time of the first event. Without times, events are put a microsecond apart, to keep a curve.
std::optional<std::int64_t> first_time(MemorySnapshot& snapshot) {
  std::optional<std::int64_t> first;
  for (const DeviceDump& dump : snapshot.devices) {
    if (dump.trace.empty() || snapshot.entries[dump.trace.back()].time == 0) continue;
    const std::int64_t time = snapshot.entries[dump.trace.front()].time;
    first = std::min(first.value_or(time), time);
  }
  if (first) return first;
  snapshot.annotations.clear();
  for (const DeviceDump& dump : snapshot.devices) {
    std::int64_t time = 0;
    for (const std::uint32_t id : dump.trace) snapshot.entries[id].time = time++;
  }
  return std::nullopt;
}

void write_older_blocks(const MemorySnapshot& snapshot, PoolWriter& pool, SnapshotScopes& scopes) {
  for (const Change* next = pool.next(); next != nullptr && next->kind < Change::Kind::kAlloc;
       next = pool.next()) {
    const Entry& entry = snapshot.entries[next->entry];
    scopes.move_to(entry.stack);
    pool.write(entry, "");
  }
  pool.list_totals();
}

void write_events(const MemorySnapshot& snapshot, std::deque<PoolWriter>& pools,
                  SnapshotScopes& scopes, const Progress& progress) {
  constexpr std::size_t kChangesPerReport = 65'536;
  double changes = 0;
  for (const PoolWriter& pool : pools)
    changes += static_cast<double>(pool.history().changes.size());
  const auto time_of = [&](const PoolWriter& pool) {
    return snapshot.entries[pool.next()->entry].time;
  };
  for (std::size_t done = 1;; ++done) {
    PoolWriter* earliest = nullptr;
    for (PoolWriter& pool : pools) {
      if (pool.next() == nullptr) continue;
      if (earliest == nullptr || time_of(pool) < time_of(*earliest)) earliest = &pool;
    }
    if (earliest == nullptr) return;
    const Change& change = *earliest->next();
    const Entry& entry = snapshot.entries[change.entry];
    scopes.advance_to(entry.time);
    if (change.kind == Change::Kind::kAlloc || entry.action == Entry::Action::kOutOfMemory) {
      scopes.enter(entry);
    }
    earliest->write(entry, snapshot.texts[entry.label]);
    scopes.leave();
    if (done % kChangesPerReport == 0) progress(static_cast<double>(done) / changes);
  }
}

void warn_of_gaps(const std::deque<PoolWriter>& pools, bool has_events, ThreadWriter& out) {
  std::int64_t mismatches = 0;
  std::int64_t doubt = 0;
  bool is_cut = false;
  bool lacks_segments = false;
  for (const PoolWriter& pool : pools) {
    mismatches += pool.history().mismatches;
    doubt = std::max(doubt, pool.doubt());
    is_cut |= pool.history().is_cut;
    lacks_segments |= pool.history().lacks_segments;
  }
  if (!has_events) {
    out.warn(
        "earlier_events_missing",
        "the snapshot has no events, so its peak is only what was live when it was taken: call "
        "torch.cuda.memory._record_memory_history() first");
  } else if (is_cut) {
    out.warn("earlier_events_missing",
             "the snapshot has dropped its earlier events, whose peak may have been higher: see "
             "max_entries and clear_history in _record_memory_history()");
  }
  if (mismatches != 0) {
    out.warn("incomplete_history",
             fmt::format("the snapshot lacks the allocation or the free of {} block{}, as with "
                         "skip_actions or a pause in the recording: the peak may be wrong",
                         mismatches, mismatches == 1 ? "" : "s"));
  } else if (lacks_segments) {
    out.warn("incomplete_history",
             "the snapshot lacks the segments of some blocks, and so their rounding, the reserved "
             "bytes and any older blocks beside them: the peak may be too low");
  }
  if (doubt > 0) {
    out.note(kPeakDoubtNote, std::to_string(doubt));
    out.warn(
        "older_sizes_unknown",
        fmt::format("the snapshot gives only the requested size of some older blocks: the peak "
                    "may be up to {} higher",
                    format_bytes(doubt)));
  }
}

}  // namespace

trace::Snapshot trace_of(MemorySnapshot snapshot, const Progress& progress) {
  TraceBuilder builder;
  ThreadWriter& out = builder.add_thread();
  const std::optional<std::int64_t> start = first_time(snapshot);
  SnapshotScopes scopes(out, snapshot, start.value_or(0));
  std::deque<PoolWriter> pools;
  bool has_events = false;
  for (std::size_t index = 0; index < snapshot.devices.size(); ++index) {
    const DeviceDump& dump = snapshot.devices[index];
    DeviceHistory history = history_of(snapshot, dump);
    if (history.changes.empty() && history.older_segments.empty()) continue;
    PoolWriter& pool = pools.emplace_back(out, device_of(snapshot, index), std::move(history));
    write_older_blocks(snapshot, pool, scopes);
    has_events |= pool.next() != nullptr;
  }
  write_events(snapshot, pools, scopes, progress);
  scopes.finish();
  warn_of_gaps(pools, has_events, out);

  const bool has_cpu = snapshot.device_type == "cpu";
  const bool has_ops = scopes.has_ops();
  std::vector<std::string> lacks = {"roles, shapes, modules and what holds each block"};
  const bool has_pinned = !snapshot.devices.empty() && snapshot.devices.back().is_host;
  if (!has_cpu)
    lacks.emplace_back(has_pinned ? "the CPU's memory that is not pinned" : "the CPU's memory");
  if (!scopes.has_lines()) {
    lacks.emplace_back("lines");
  } else if (scopes.lacks_lines()) {
    lacks.emplace_back("lines for blocks made outside Python, as in backward");
  }
  lacks.emplace_back(has_ops ? "ops' calls, times and frees"
                             : "ops and phases, which need stacks=\"all\"");
  if (!scopes.has_steps()) lacks.emplace_back("steps");
  if (!start) lacks.emplace_back("times");

  out.note("options", detail::switch_names({.with_stack = scopes.has_lines(), .ops = has_ops}));
  if (!has_cpu) out.note(detail::kNoCpuNote, "1");
  if (!snapshot.virtual_gpu.empty()) out.note(detail::kVirtualGpuNote, snapshot.virtual_gpu);
  return builder.finish("a PyTorch memory snapshot", lacks);
}

}  // namespace opmem::imports
