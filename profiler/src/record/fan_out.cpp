#include "record/fan_out.h"

#include <c10_mem/detail/heap.h>

#include <deque>
#include <thread>

#include "record/memory_hook.h"
#include "trace/file_layout.h"

namespace opmem {

constinit std::atomic<std::uint32_t> detail::running_profiles{0};
constinit std::atomic<std::uint32_t> detail::shape_profiles{0};

namespace record {

C10_MEM_THREAD_LOCAL Thread* detail::this_thread = nullptr;
constinit os::SplitBarrier detail::barrier;

namespace {

using c10_mem::detail::HeapPause;
using opmem::detail::running_profiles;
using opmem::detail::shape_profiles;

// By Recording::bit. A writer reads an entry only between seeing its bit set and ending its write.
constinit std::array<Recording*, kMaxProfiles> recordings{};
constinit std::atomic<std::uint64_t> forks{0};

C10_MEM_THREAD_LOCAL bool exiting = false;

void release_thread(void* thread);
void before_fork();
void after_fork_in_parent();
void after_fork_in_child();

struct Registry {
  Registry() { os::on_fork(before_fork, after_fork_in_parent, after_fork_in_child); }

  std::mutex mutex;  // Never taken while writing: detach() holds it as it waits for writers.
  std::deque<Thread> threads;
  std::vector<Thread*> vacant;
  std::uint64_t last_thread_number = 0;
  std::uint64_t last_recording_id = 0;
  std::optional<HeapPause> forking;  // Other fork handlers allocate while ours holds the mutex.
  os::ThreadExitHook exit_hook{release_thread};
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: threads outlive main().
  return *instance;
}

void release_thread(void* thread) {
  auto* const state = static_cast<Thread*>(thread);
  const HeapPause pause;
  exiting = true;
  detail::this_thread = nullptr;  // A later event on this thread claims a state again.
  const std::lock_guard lock(registry().mutex);
  state->logs = {};
  state->labels = {};
  registry().vacant.push_back(state);  // Has room: see claim_thread.
}

void before_fork() {
  registry().mutex.lock();
  spans_mutex.lock();
  registry().forking.emplace();
}

void after_fork_in_parent() {
  registry().forking.reset();
  spans_mutex.unlock();
  registry().mutex.unlock();
}

void after_fork_in_child() {
  if (running_profiles.exchange(0) != 0) remove_memory_hook();
  shape_profiles = 0;
  recordings = {};
  ++forks;
  registry().vacant.clear();
  for (Thread& thread : registry().threads) {
    thread.logs = {};
    thread.writing = 0;
    if (&thread == detail::this_thread) continue;
    // Its owner may have been changing these as the process forked, so they are not destroyed.
    std::construct_at(&thread.labels);
    registry().vacant.push_back(&thread);
  }
  after_fork_in_parent();
}

void wait_for_write(const Thread& thread) {
  const std::uint32_t seen = thread.writing.load(std::memory_order_acquire);
  if (seen % 2 == 0) return;
  while (thread.writing.load(std::memory_order_acquire) == seen) std::this_thread::yield();
}

}  // namespace

Thread* detail::claim_thread() noexcept {
  const HeapPause pause;
  try {
    Registry& all = registry();
    const std::lock_guard lock(all.mutex);
    try {
      if (all.vacant.empty()) {
        if (all.threads.size() == trace::kMaxStreams) throw std::length_error("too many threads");
        all.vacant.reserve(std::bit_ceil(all.threads.size() + 1));
        all.vacant.push_back(&all.threads.emplace_back());
        all.threads.back().stream = static_cast<std::uint32_t>(all.threads.size() - 1);
      }
    } catch (const std::exception&) {
      for (std::size_t bit = 0; bit < kMaxProfiles; ++bit) {
        if (recordings[bit] != nullptr) count_lost(bit);
      }
      return nullptr;
    }
    this_thread = all.vacant.back();
    all.vacant.pop_back();
    this_thread->number = ++all.last_thread_number;
    all.exit_hook.arm(this_thread);
    return this_thread;
  } catch (const std::exception&) {
    return nullptr;  // There is no registry, so no profile has started.
  }
}

Log& detail::open_log(Thread& thread, std::size_t bit) {
  Log& log = recordings[bit]->log(thread.stream);
  log.adopt(thread.number, thread.labels);
  thread.logs[bit] = &log;
  return log;
}

void detail::count_lost(std::size_t bit) noexcept {
  recordings[bit]->lost_events.fetch_add(1, std::memory_order_relaxed);
}

void release_if_exiting() noexcept {
  if (!exiting || detail::this_thread == nullptr) return;
  registry().exit_hook.arm(nullptr);
  release_thread(detail::this_thread);
}

void attach(Recording& recording) {
  const HeapPause pause;
  const Thread* const owner = this_thread();
  if (owner == nullptr) throw std::bad_alloc();
  const std::lock_guard lock(registry().mutex);
  const auto bit = static_cast<std::size_t>(std::countr_one(running_profiles.load()));
  if (bit >= kMaxProfiles) {
    throw std::length_error("at most 8 profiles can run at once: stop one first");
  }
  if (registry().last_recording_id == 0) detail::barrier.prepare();
  if (running_profiles == 0) add_memory_hook();

  recording.id = ++registry().last_recording_id;
  recording.owner_thread = owner->number;
  recording.bit = bit;
  recordings[bit] = &recording;
  if (recording.options.record_shapes) shape_profiles |= 1U << bit;
  running_profiles |= 1U << bit;
}

void detach(Recording& recording) noexcept {
  const std::lock_guard lock(registry().mutex);
  const std::uint32_t others = ~(1U << recording.bit);
  shape_profiles &= others;
  if ((running_profiles &= others) == 0) remove_memory_hook();
  detail::barrier.heavy();
  for (Thread& thread : registry().threads) {
    wait_for_write(thread);
    thread.logs[recording.bit] = nullptr;
  }
  recordings[recording.bit] = nullptr;
}

std::uint64_t fork_count() noexcept { return forks.load(std::memory_order_relaxed); }

}  // namespace record
}  // namespace opmem
