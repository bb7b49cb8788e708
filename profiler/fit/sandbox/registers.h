// A stopped thread's registers. Only this file and the lists of calls know the processor.
#pragma once

#include <elf.h>
#include <linux/audit.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "posix.h"
#include "request.h"

namespace opmem::sandbox {

class Registers {
 public:
  explicit Registers(pid_t thread) : thread_(thread) {
    transfer(PTRACE_GETREGSET, NT_PRSTATUS, values_);
  }

  Call call() {
    Call call{static_cast<long>(number())};
    for (std::size_t i = 0; i < call.arguments.size(); ++i) call.arguments[i] = argument(i);
    return call;
  }
  long result() { return static_cast<long>(returned()); }

  // Each of these writes a copy of the registers to the thread.

  /// At a call's start.
  void make(const Call& call) const {
    Registers changed = *this;
    for (std::size_t i = 0; i < call.arguments.size(); ++i) changed.argument(i) = call.arguments[i];
    changed.store(call.number);
  }
  /// At a call's start, this skips it. At its end, this restores its arguments, as callers expect.
  void give(long result, bool skips) const {
    Registers changed = *this;
    changed.returned() = result;
    changed.store(skips ? -1 : static_cast<long>(changed.number()));
  }
  /// At a call's end: goes back to the instruction that made it.
  void repeat() const {
    Registers changed = *this;
    changed.rewind();
    changed.store(-1);
  }

 private:
  using Word = unsigned long long;

  template <class Request, class Values>
  void transfer(Request request, std::uintptr_t set, Values& values) {
    iovec bytes{&values, sizeof values};
    checked(ptrace(request, thread_, set, &bytes));
  }

#if defined(__x86_64__)
 public:
  static constexpr std::uint32_t kArchitecture = AUDIT_ARCH_X86_64;

 private:
  Word& number() { return values_.orig_rax; }
  Word& returned() { return values_.rax; }
  Word& argument(std::size_t index) {
    using All = user_regs_struct;
    return values_.*
           std::array{&All::rdi, &All::rsi, &All::rdx, &All::r10, &All::r8, &All::r9}[index];
  }
  void rewind() {
    values_.rip -= 2;
    values_.rax = values_.orig_rax;
  }
  void store(long call) {
    values_.orig_rax = call;
    transfer(PTRACE_SETREGSET, NT_PRSTATUS, values_);
  }
#elif defined(__aarch64__)
 public:
  static constexpr std::uint32_t kArchitecture = AUDIT_ARCH_AARCH64;

 private:
  Word& number() { return values_.regs[8]; }
  Word& returned() { return values_.regs[0]; }
  Word& argument(std::size_t index) { return values_.regs[index]; }
  void rewind() { values_.pc -= 4; }
  void store(long call) {
    int narrow = static_cast<int>(call);
    transfer(PTRACE_SETREGSET, NT_PRSTATUS, values_);
    transfer(PTRACE_SETREGSET, NT_ARM_SYSTEM_CALL, narrow);
  }
#else
#error "The opmem program's sandbox is written for x86-64 and AArch64"
#endif

  pid_t thread_;
  user_regs_struct values_{};
};

}  // namespace opmem::sandbox
