#pragma once

#include "import/snapshot/device_history.h"
#include "import/trace_builder.h"

namespace opmem::imports {

/// Writes one device's history, with the sums that its allocator had along the way.
class PoolWriter {
 public:
  PoolWriter(ThreadWriter& out, c10_mem::Device device, DeviceHistory history);

  const DeviceHistory& history() const { return history_; }
  /// Null after the last.
  const Change* next() const {
    return next_ < history_.changes.size() ? &history_.changes[next_] : nullptr;
  }

  /// Writes the next change, and moves on.
  void write(const Entry& entry, std::string_view label);
  /// Once the older blocks are written.
  void list_totals();

  /// How much higher the peak is, at most, if older blocks are larger than we take them to be.
  std::int64_t doubt() const { return most_possible_ - most_in_use_; }

 private:
  void write_block(const Change& change, const Entry& entry);
  void write_listed(const Change& change, const Entry& entry, std::string_view label);
  void write_totals(bool listed = false);

  ThreadWriter& out_;
  c10_mem::Device device_;
  DeviceHistory history_;
  std::size_t next_ = 0;
  PoolSums sums_;
  std::int64_t waiting_ = 0;
  std::int64_t private_free_ = 0;
  std::pair<std::int64_t, std::int64_t> written_parts_;  // The pool's parts, as last written.
  bool has_new_segment_ = false;
  std::int64_t slack_ = 0;  // What the live blocks may have beyond their sizes.
  std::int64_t most_in_use_ = 0;
  std::int64_t most_possible_ = 0;
};

}  // namespace opmem::imports
