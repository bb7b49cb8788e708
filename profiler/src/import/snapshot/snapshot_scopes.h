#pragma once

#include <optional>

#include "import/snapshot/snapshot.h"
#include "import/trace_builder.h"

namespace opmem::imports {

/// Writes where a snapshot's program is: in the user's ranges, at a stack, in an op. A snapshot
/// does not say which thread did what, so all is on one.
class SnapshotScopes {
 public:
  /// `start` is the first event's time, in the file's microseconds.
  SnapshotScopes(ThreadWriter& out, const MemorySnapshot& snapshot, std::int64_t start);

  /// Moves the clock on, and begins and ends the ranges up to then.
  void advance_to(std::int64_t time);
  /// Ends what is left of the ranges, and a step.
  void finish();

  void move_to(std::uint32_t stack);
  /// Also begins the scopes inferred from the entry's frames, until leave().
  void enter(const Entry& entry);
  void leave();

  /// Only C++ frames tell which op and which phase an allocation belongs to.
  bool has_ops() const { return has_ops_; }
  bool has_steps() const { return has_steps_; }
  bool has_lines() const { return has_lines_; }
  /// Whether some blocks have no line.
  bool lacks_lines() const { return lacks_lines_; }

 private:
  struct Known {
    std::uint32_t stack = 0;
    std::uint32_t op = 0;  // These two are sites.
    std::uint32_t backward = 0;
    bool in_module = false;
    bool in_optimizer = false;
  };
  struct OpenRange {
    TextId name;
    std::uint32_t serial;
  };

  const Known& known(std::uint32_t stack);
  Scope scope_of(std::string_view name) const;
  void set_clock(std::int64_t time);
  void write(const Annotation& annotation);
  void survey(const DeviceDump& dump);
  void follow_optimizer(bool is_inside);

  ThreadWriter& out_;
  const MemorySnapshot& snapshot_;
  std::int64_t start_;
  std::vector<std::optional<Known>> known_;  // By the snapshot's id.
  std::size_t next_annotation_ = 0;
  std::vector<OpenRange> ranges_;
  std::vector<std::uint32_t> entered_;  // Serials.
  bool has_optimizer_ranges_ = false;
  bool steps_by_frames_ = false;
  std::optional<std::uint32_t> optimizer_;  // The serial of the step inferred from frames.
  bool has_run_a_module_ = false;
  bool has_ops_ = false;
  bool has_steps_ = false;
  bool has_lines_ = false;
  bool lacks_lines_ = false;
};

}  // namespace opmem::imports
