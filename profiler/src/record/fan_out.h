// Which recordings are running, and how a thread reaches its log in each.
#pragma once

#include <bit>

#include "os/threads.h"
#include "record/log.h"

namespace opmem::record {

/// A thread's recording state. These are pooled and never freed, so that stop() can always read
/// them.
struct Thread {
  /// Odd while the thread is writing. Its release store is what lets detach() take over the logs.
  std::atomic<std::uint32_t> writing{0};
  std::uint32_t stream = 0;  // Its place in the pool.
  std::uint64_t number = 0;  // Never given to two threads.
  std::array<Log*, kMaxProfiles> logs = {};
  Labels labels;
};

namespace detail {

// A plain pointer: allocators run in the destructors of other thread-local objects.
extern C10_MEM_THREAD_LOCAL Thread* this_thread;
extern constinit os::SplitBarrier barrier;

[[gnu::noinline, gnu::cold]] Thread* claim_thread() noexcept;
[[gnu::noinline, gnu::cold]] Log& open_log(Thread& thread, std::size_t bit);
[[gnu::noinline, gnu::cold]] void count_lost(std::size_t bit) noexcept;

}  // namespace detail

/// Null only if there is no memory for it.
inline Thread* this_thread() noexcept {
  Thread* const thread = detail::this_thread;
  return thread != nullptr ? thread : detail::claim_thread();
}

/// Calls `write(log)` with this thread's log in each running recording among `profiles`.
/// An event that cannot be written is counted as lost.
template <class Write>
void for_each_log(Write&& write, std::uint32_t profiles = ~0U) noexcept {
  Thread* const thread = this_thread();
  if (thread == nullptr) [[unlikely]]
    return;
  const std::uint32_t writing = thread->writing.load(std::memory_order_relaxed);
  const bool reentered = writing % 2 != 0;  // From a signal handler, say.
  if (!reentered) thread->writing.store(writing + 1, std::memory_order_relaxed);
  // Either detach() sees that we are writing, or we see that its bit is gone.
  detail::barrier.light();
  profiles &= opmem::detail::running_profiles.load(std::memory_order_acquire);

  for (; profiles != 0; profiles &= profiles - 1) {
    const auto bit = static_cast<std::size_t>(std::countr_zero(profiles));
    if (reentered) [[unlikely]] {
      detail::count_lost(bit);
      continue;
    }
    try {
      Log* const known = thread->logs[bit];
      Log& log = known != nullptr ? *known : detail::open_log(*thread, bit);
      log.follow_tasks(thread->labels);
      write(log);
    } catch (const std::exception&) {
      detail::count_lost(bit);
    }
  }
  if (!reentered) thread->writing.store(writing + 2, std::memory_order_release);
}

/// The same, for the recordings that profile this thread.
template <class Write>
void for_each_profiled_log(Write&& write) noexcept {
  if (!is_recording()) return;
  for_each_log([&](Log& log) {
    if (log.is_profiled()) write(log);
  });
}

/// Ends a step in these recordings.
void mark_step(std::uint32_t profiles) noexcept;

/// Whether this thread is inside for_each_log.
inline bool is_writing() noexcept {
  const Thread* const thread = detail::this_thread;
  return thread != nullptr && thread->writing.load(std::memory_order_relaxed) % 2 != 0;
}

/// Returns this thread's state to the pool if the thread is exiting. The C library frees memory
/// after the last exit handler, when nothing else would return it.
void release_if_exiting() noexcept;

/// Starts sending events to `recording`. Throws std::length_error past kMaxProfiles.
void attach(Recording& recording);

/// Stops, and returns once no thread is writing to it.
void detach(Recording& recording) noexcept;

/// Rises in a forked child, which has no running recording: those of its parent must be left alone.
std::uint64_t fork_count() noexcept;

}  // namespace opmem::record
