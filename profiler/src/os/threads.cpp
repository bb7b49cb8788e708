#include "os/threads.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace opmem::os {
namespace {

bool membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

std::uint32_t thread_id() noexcept { return static_cast<std::uint32_t>(syscall(SYS_gettid)); }

ThreadExitHook::ThreadExitHook(void (*callback)(void*)) {
  if (const int error = pthread_key_create(&key_, callback); error != 0) {
    throw std::system_error(error, std::generic_category(), "opmem cannot create a thread key");
  }
}

void ThreadExitHook::arm(void* value) const noexcept { pthread_setspecific(key_, value); }

SyscallGuard::SyscallGuard() noexcept : errno_(errno) {
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
}

SyscallGuard::~SyscallGuard() {
  pthread_setcancelstate(cancel_state_, nullptr);
  errno = errno_;
}

SignalsBlocked::SignalsBlocked() noexcept {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

void SplitBarrier::prepare() noexcept {
  split_ = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void SplitBarrier::heavy() const noexcept {
  fence();
  if (split_ && !membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    // A filter installed since prepare() forbids the call. Store buffers drain long before this.
    usleep(10'000);
  }
}

void SplitBarrier::fence() noexcept {
  // A read-modify-write in place of atomic_thread_fence, which ThreadSanitizer cannot compile.
  static constinit std::atomic<int> meeting_point{0};
  meeting_point.fetch_add(0, std::memory_order_seq_cst);
}

}  // namespace opmem::os
