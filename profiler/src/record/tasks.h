// Nothing notifies us when a task is suspended or resumed. So while any task has an open scope or
// tag, a thread checks which tasks it is running before each record.
#pragma once

#include <mutex>

#include "record/labels.h"

namespace opmem::record {

/// What a TaskSpan shares with the threads that run its task. Only `ended` changes once it is open.
struct FollowedSpan {
  opmem::detail::TaskId task;
  std::uint64_t id = 0;             // Of the scope's context, or of the tag.
  opmem::detail::ScopeToken token;  // A tag's has no profiles.
  std::optional<OpenTag> tag;
  std::atomic<bool> ended{false};  // Relaxed: it only picks between two ways to leave the scope.
};

/// Rises when a task's span opens or ends. A writer reads it relaxed: whatever handed it a task
/// has ordered that task's spans.
inline constinit std::atomic<std::uint64_t> span_changes{0};

/// Guards the open spans. It is taken while writing, so a fork takes it after the threads' lock.
inline constinit std::mutex spans_mutex;

/// Updates this thread's tags and `seen`. Returns false if no task has an open span, so that there
/// is no need to check again until span_changes rises.
bool refresh_tasks(Labels& labels);

}  // namespace opmem::record
