#pragma once

#include <opmem/detail/tasks.h>
#include <opmem/role.h>

#include <atomic>
#include <optional>
#include <string>
#include <vector>

namespace opmem::record {

struct OpenTag {
  std::uint64_t id = 0;
  std::string name;
  TagOptions options;
};

/// What the open tags add up to.
struct JoinedTag {
  std::string path;
  std::optional<Role> role;
};

/// Joins the tags that are open now, so one that has closed leaves no trace in the others' paths.
/// `joined` is an argument so that its memory is used again.
void join_tags(const std::vector<OpenTag>& tags, JoinedTag& joined);

/// A number for a tag or a context, from 1.
inline std::uint64_t unused_id() {
  static constinit std::atomic<std::uint64_t> last{0};  // A counter only.
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

/// Rises when all threads' modules are forgotten. Relaxed: a later profile's start orders it.
inline constinit std::atomic<std::uint64_t> module_era{0};

using FollowedSpans = std::vector<std::shared_ptr<const FollowedSpan>>;

/// The tasks that a thread was running when it last checked, and their open scopes and tags.
struct SeenTasks {
  std::vector<opmem::detail::TaskId> tasks;  // Innermost first.
  std::vector<opmem::detail::TaskId> next;   // Reused by the next check.
  FollowedSpans spans;                       // Outermost first.
  std::uint64_t changes = 0;                 // See span_changes.
};

/// The tags and the module that a thread is in, whether or not a profile is running.
struct Labels {
  std::vector<OpenTag> tags;
  std::string module;
  std::uint64_t era = 0;      // Of the module.
  std::uint64_t version = 0;  // Rises with each change, so that a log writes only changes.
  SeenTasks seen;
};

/// False if the tag is not open on this thread.
bool close_tag(Labels& labels, std::uint64_t id) noexcept;

}  // namespace opmem::record
