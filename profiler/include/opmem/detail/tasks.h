// Scopes and tags that follow a coroutine or a generator, and not a thread. Private, as adapter.h.
#pragma once

#include <opmem/record_function.h>
#include <opmem/tag.h>

#include <memory>
#include <vector>

namespace opmem::record {
struct FollowedSpan;
}

namespace opmem::detail {

/// Tells a coroutine or generator from all others that are alive.
struct TaskId {
  const void* frame = nullptr;
  const void* code = nullptr;
  bool operator==(const TaskId&) const = default;
};

/// Appends the tasks that the calling thread is running, innermost first. It is called inside
/// allocators, only while a TaskSpan is open, and must not block.
using TaskSource = void (*)(std::vector<TaskId>& running);
OPMEM_API void set_task_source(TaskSource source) noexcept;

/// A scope or a tag that holds while its task runs, on whichever thread that is.
class OPMEM_API TaskSpan {
 public:
  /// The calling thread must be running `task`.
  TaskSpan(TaskId task, const Scope& scope);
  TaskSpan(TaskId task, std::string_view tag, const TagOptions& options);
  TaskSpan(const TaskSpan&) = delete;
  TaskSpan& operator=(const TaskSpan&) = delete;
  ~TaskSpan() { end(); }

  /// Whether it is open in a task that the calling thread is not running.
  bool is_elsewhere() const noexcept;

  /// Any thread may call this. A second call does nothing.
  void end() noexcept;

 private:
  std::shared_ptr<record::FollowedSpan> span_;
};

}  // namespace opmem::detail
