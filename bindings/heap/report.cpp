#include "report.h"

#include <opmem/detail/adapter.h>
#include <opmem/record_function.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdio>

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_init();

namespace opmem::heap {
namespace {

// It calls malloc on threads that it has not set up yet, where our first lock would crash in it.
bool has_thread_sanitizer() { return &__tsan_init != nullptr; }

__attribute__((constructor)) void tell_of_thread_sanitizer() {
  if (!has_thread_sanitizer()) return;
  std::fputs("opmem: --heap sees no blocks of a program that is built with ThreadSanitizer\n",
             stderr);
}

// A child made by a bare clone() runs no fork handler, and would write to its parent's chunks,
// which it has not inherited. The kernel clears this flag in any child; only a handler sets it.
constinit bool at_first = true;
constinit std::atomic<bool*> has_own_profile{&at_first};  // Set before there are threads to order.

__attribute__((constructor)) void watch_forks() {
  void* const page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return;
  madvise(page, 1, MADV_WIPEONFORK);
  *static_cast<bool*>(page) = true;
  has_own_profile = static_cast<bool*>(page);
  pthread_atfork(nullptr, nullptr, [] { *has_own_profile = true; });
}

}  // namespace

bool is_recording() noexcept {
  return opmem::is_recording() && *has_own_profile.load(std::memory_order_acquire);
}

bool is_recording_blocks() noexcept { return !has_thread_sanitizer() && is_recording(); }

std::size_t threshold() noexcept { return adapter::heap_threshold.load(std::memory_order_relaxed); }

void report(const HeapEvent& event) noexcept {
  const int callers_errno = errno;
  dispatch(event);
  errno = callers_errno;
}

}  // namespace opmem::heap
