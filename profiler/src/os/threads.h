#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>

namespace opmem::os {

std::uint32_t thread_id() noexcept;

/// Calls `callback(value)` when a thread exits, after its C++ thread-local objects are destroyed.
class ThreadExitHook {
 public:
  explicit ThreadExitHook(void (*callback)(void*));
  void arm(void* value) const noexcept;

 private:
  unsigned key_ = 0;
};

/// For system calls that we make inside the program's allocators. While it lives the thread cannot
/// be cancelled, and afterwards errno is as it was, as free() promises.
class SyscallGuard {
 public:
  SyscallGuard() noexcept;
  SyscallGuard(const SyscallGuard&) = delete;
  SyscallGuard& operator=(const SyscallGuard&) = delete;
  ~SyscallGuard();

 private:
  int errno_;
  int cancel_state_ = 0;
};

/// While it lives, this thread takes no signal, and the threads that it starts never do.
class SignalsBlocked {
 public:
  SignalsBlocked() noexcept;
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

/// Registers functions that run before fork(), and after it in the parent and in the child.
void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

/// A full memory barrier split in two halves: a free one for the hot path, and a costly one that
/// interrupts every running thread. Where the system has no such call, both halves are real fences.
class SplitBarrier {
 public:
  /// Call before heavy(), which must then not overlap it.
  void prepare() noexcept;

  void light() const noexcept {
    if (split_.load(std::memory_order_relaxed)) {
      std::atomic_signal_fence(std::memory_order_seq_cst);
    } else {
      fence();
    }
  }
  void heavy() const noexcept;

 private:
  static void fence() noexcept;

  std::atomic<bool> split_{false};  // Orders nothing: a stale false only costs a real fence.
};

}  // namespace opmem::os
