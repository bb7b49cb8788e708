// Writes a trace in memory, with the times that it is given.
#pragma once

#include <c10_mem/device.h>
#include <opmem/record_function.h>

#include <deque>

#include "record/definitions.h"
#include "trace/snapshot.h"

namespace opmem::imports {

inline constexpr std::string_view kBackwardPrefix = "autograd::engine::evaluate_function: ";

/// The scope that a live profile makes of one of PyTorch's ranges.
Scope scope_named(std::string_view name, bool is_users);

/// A pool's sums, in bytes.
struct PoolSums {
  std::int64_t in_use = 0;
  std::int64_t reserved = 0;
};

/// One thread's records. All threads must write in one order of time.
class ThreadWriter {
 public:
  using Device = c10_mem::Device;

  ThreadWriter(trace::ChunkSupply& supply, std::uint32_t stream,
               std::atomic<std::uint64_t>& tickets)
      : writer_(supply, stream, tickets) {}

  /// Nanoseconds since the start, for the records that follow.
  std::int64_t time = 0;

  // These give a definition's id, or 0 past the limit.
  std::uint32_t text(std::string_view text);
  std::uint32_t site(const Scope& scope, std::span<const std::int64_t> shapes = {});
  std::uint32_t stack(std::uint32_t caller, std::string_view file, std::string_view function,
                      std::uint32_t line);

  void move_to(std::uint32_t stack, std::uint32_t module = 0);
  void tag(std::string_view path);
  /// Returns the scope's serial.
  std::uint32_t begin(std::uint32_t site);
  void end(std::uint32_t serial) { writer_.write<trace::Kind::kEnd>(time, serial); }
  /// Marks a step, if the end of this scope is one. Returns whether it is.
  bool end_step(const Scope& scope);

  template <trace::Kind K, class... Words>
  void write(Words... payload) {
    writer_.write_ticketed<K>(time, payload...);
  }
  trace::Word extent(std::int64_t size, Device device, int flags = 0);
  void pool(Device device, PoolSums sums);

  void name_thread(std::uint32_t id) { writer_.write<trace::Kind::kThread>(time, id); }
  void note(std::string_view key, std::string_view value);
  void warn(std::string_view kind, std::string_view message);

 private:
  std::uint32_t intern(trace::Definition definition);
  trace::Word text_pair(std::string_view first, std::string_view second);

  trace::StreamWriter writer_;
  record::Definitions definitions_;
  std::vector<Device> devices_;
  std::uint32_t next_serial_ = 0;
  std::uint32_t stack_ = 0;
  std::uint32_t module_ = 0;
  std::uint32_t tag_ = 0;
  bool warned_of_limit_ = false;
};

class TraceBuilder final : trace::ChunkSupply {
 public:
  /// Scopes that are deeper are left out: the replay's cost for one grows with its depth.
  static constexpr std::size_t kMaxDepth = 512;

  ThreadWriter& add_thread();
  /// `source` is the kind of file, and `lacks` lists what it is missing compared with an opmem
  /// trace.
  trace::Snapshot finish(std::string_view source, const std::vector<std::string>& lacks);

 private:
  Fresh next_chunk(std::uint32_t stream) override;

  std::atomic<std::uint64_t> tickets_ = 1;  // Only because StreamWriter asks for an atomic.
  std::deque<ThreadWriter> threads_;
  trace::Snapshot trace_;
};

}  // namespace opmem::imports
