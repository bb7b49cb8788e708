#include "record/tasks.h"

#include <c10_mem/detail/heap.h>
#include <tsl/robin_map.h>

#include <algorithm>

#include "record/scope_token.h"

namespace opmem {
namespace {

using detail::TaskId;
using record::FollowedSpan;
using record::FollowedSpans;

// Each task's, in the order in which they opened.
tsl::robin_map<TaskId, FollowedSpans, trace::Hash>& open_spans() {
  static auto* const spans = new tsl::robin_map<TaskId, FollowedSpans, trace::Hash>;
  return *spans;  // Never destroyed: threads outlive main().
}

// Relaxed: each is set before span_changes rises, which orders them.
constinit std::atomic<detail::TaskSource> task_source{nullptr};
constinit std::atomic<bool> any_span_is_open{false};

void add_span(const std::shared_ptr<FollowedSpan>& span) {
  const c10_mem::detail::HeapPause pause;
  const std::lock_guard lock(record::spans_mutex);
  open_spans()[span->task].push_back(span);
  any_span_is_open.store(true, std::memory_order_relaxed);
  record::span_changes.fetch_add(1, std::memory_order_release);
}

// NOLINTNEXTLINE(bugprone-exception-escape): making an empty map does not throw.
void remove_span(const std::shared_ptr<FollowedSpan>& span) noexcept {
  const c10_mem::detail::HeapPause pause;
  const std::lock_guard lock(record::spans_mutex);
  const auto found = open_spans().find(span->task);
  std::erase(found.value(), span);
  if (found->second.empty()) open_spans().erase(found);
  any_span_is_open.store(!open_spans().empty(), std::memory_order_relaxed);
  record::span_changes.fetch_add(1, std::memory_order_release);
}

FollowedSpans spans_of(const std::vector<TaskId>& tasks) {
  FollowedSpans spans;
  if (tasks.empty()) return spans;
  const std::lock_guard lock(record::spans_mutex);
  for (std::size_t i = tasks.size(); i-- > 0;) {
    const auto found = open_spans().find(tasks[i]);
    if (found == open_spans().end()) continue;
    spans.insert(spans.end(), found->second.begin(), found->second.end());
  }
  return spans;
}

// The tags of the spans that stay keep their places among the thread's own.
void swap_tags(record::Labels& labels, const FollowedSpans& before, const FollowedSpans& now) {
  auto [left, entered] = std::mismatch(before.begin(), before.end(), now.begin(), now.end());
  for (auto span = before.end(); span != left;) {
    if ((*--span)->tag) record::close_tag(labels, (*span)->id);
  }
  for (; entered != now.end(); ++entered) {
    if (!(*entered)->tag) continue;
    labels.tags.push_back(*(*entered)->tag);
    ++labels.version;
  }
}

}  // namespace

bool record::refresh_tasks(Labels& labels) {
  const c10_mem::detail::HeapPause pause;
  SeenTasks& seen = labels.seen;
  // Acquire: any_span_is_open is then no older than the count.
  const std::uint64_t changes = span_changes.load(std::memory_order_acquire);
  const bool any = any_span_is_open.load(std::memory_order_relaxed);
  seen.next.clear();
  if (any) task_source.load(std::memory_order_relaxed)(seen.next);
  if (changes == seen.changes && seen.next == seen.tasks) return any;

  FollowedSpans spans = spans_of(seen.next);
  swap_tags(labels, seen.spans, spans);
  seen.spans = std::move(spans);
  seen.tasks.swap(seen.next);
  seen.changes = changes;
  return any;
}

void detail::set_task_source(TaskSource source) noexcept {
  task_source.store(source, std::memory_order_relaxed);
}

detail::TaskSpan::TaskSpan(TaskId task, const Scope& scope)
    : span_(std::make_shared<FollowedSpan>()) {
  span_->task = task;
  span_->id = record::unused_id();
  // The call belongs to its context from the start: another thread may resume the task before
  // this one sees that it has left.
  record::for_each_profiled_log([&](record::Log& log) {
    log.suspend(span_->id, log.begin(scope, {}));
    record::remember(span_->token, log, 0);
  });
  if (span_->token.profiles == 0) {
    span_.reset();  // No profile will ever ask where it runs.
    return;
  }
  add_span(span_);
  record::for_each_log_of(span_->token, [](record::Log&) {});  // Which enters the scope.
}

detail::TaskSpan::TaskSpan(TaskId task, std::string_view tag, const TagOptions& options)
    : span_(std::make_shared<FollowedSpan>()) {
  span_->task = task;
  span_->id = record::unused_id();
  span_->tag = {span_->id, std::string(tag), options};
  add_span(span_);
}

// NOLINTNEXTLINE(bugprone-exception-escape): making an empty map does not throw.
bool detail::TaskSpan::is_elsewhere() const noexcept {
  record::Thread* const thread = record::this_thread();
  if (span_ == nullptr || thread == nullptr) return false;
  try {
    record::refresh_tasks(thread->labels);
  } catch (const std::bad_alloc&) {
    return false;
  }
  const FollowedSpans& spans = thread->labels.seen.spans;
  return std::find(spans.rbegin(), spans.rend(), span_) == spans.rend();
}

void detail::TaskSpan::end() noexcept {
  const std::shared_ptr<FollowedSpan> span = std::move(span_);
  if (span == nullptr) return;
  span->ended.store(true, std::memory_order_relaxed);
  remove_span(span);
  record::for_each_log_of(span->token,
                          [&](record::Log& log) { log.write<trace::Kind::kRelease>(span->id); });
}

}  // namespace opmem
