#include "report.h"

#include <opmem/adapter.h>
#include <opmem/record_function.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cerrno>

namespace opmem::heap {
namespace {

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

std::size_t threshold() noexcept { return adapter::heap_threshold.load(std::memory_order_relaxed); }

void report(const HeapEvent& event) noexcept {
  const int callers_errno = errno;
  dispatch(event);
  errno = callers_errno;
}

}  // namespace opmem::heap
