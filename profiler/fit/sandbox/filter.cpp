#include "filter.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <opmem/detail/sandbox_shortcut.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <vector>

#include "files/file_calls.h"
#include "registers.h"

namespace opmem::sandbox {
namespace {

// Later calls are unknown to us, and one may change files. To the program this is an older kernel.
constexpr std::uint32_t kLastKnownCall = kFchmodat2;

constexpr std::array kForbiddenCalls{
    SYS_mount, SYS_umount2, SYS_move_mount, SYS_fsopen, SYS_chroot,           SYS_pivot_root,
    SYS_setns, SYS_swapon,  SYS_acct,       SYS_reboot, SYS_open_by_handle_at};
constexpr std::array kOtherTracedCalls{
    SYS_getcwd,          SYS_getdents64, SYS_writev, SYS_sendfile,
    SYS_copy_file_range, SYS_bind,       SYS_listen, SYS_connect,
    SYS_sendmsg,         SYS_sendmmsg,   SYS_kill,   SYS_pidfd_send_signal,
    SYS_rt_sigqueueinfo};

class FilterProgram {
 public:
  FilterProgram() {
    load(offsetof(seccomp_data, arch));
    skip_if(BPF_JEQ, Registers::kArchitecture, 1, 0);
    answer(SECCOMP_RET_ERRNO | ENOSYS);
    load(offsetof(seccomp_data, nr));
    skip_if(BPF_JGT, kLastKnownCall, 0, 1);
    answer(SECCOMP_RET_ERRNO | ENOSYS);
  }

  void always(long call, std::uint32_t action) {
    skip_if(BPF_JEQ, call, 0, 1);
    answer(action);
  }

  /// Takes the action if a test of an argument's low half gives `outcome`.
  void when(long call, int argument, std::uint16_t test, std::uint32_t value, bool outcome,
            std::uint32_t action = SECCOMP_RET_TRACE) {
    skip_if(BPF_JEQ, call, 0, 4);
    load(offsetof(seccomp_data, args) + argument * sizeof(std::uint64_t));
    skip_if(test, value, outcome ? 0 : 1, outcome ? 1 : 0);
    answer(action);
    answer(SECCOMP_RET_ALLOW);
  }

  void install() {
    answer(SECCOMP_RET_ALLOW);
    const sock_fprog program{static_cast<unsigned short>(code_.size()), code_.data()};
    checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    checked(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
  }

 private:
  void load(std::uint32_t offset) { code_.push_back({BPF_LD | BPF_W | BPF_ABS, 0, 0, offset}); }
  void answer(std::uint32_t action) { code_.push_back({BPF_RET | BPF_K, 0, 0, action}); }
  void skip_if(std::uint16_t test, std::uint32_t value, std::uint8_t yes, std::uint8_t no) {
    code_.push_back({static_cast<std::uint16_t>(BPF_JMP | test | BPF_K), yes, no, value});
  }

  std::vector<sock_filter> code_;
};

}  // namespace

void install_filter() {
  FilterProgram program;
  program.when(SYS_write, 2, BPF_JGE, kLeastSparseWrite, true);
  program.when(SYS_pwrite64, 2, BPF_JGE, kLeastSparseWrite, true);
  program.when(SYS_sendto, 5, BPF_JEQ, 0, false);  // Only with an address.
  // It would close the process's memory to us. An errno of 0 is success.
  program.when(SYS_prctl, 0, BPF_JEQ, PR_SET_DUMPABLE, true, SECCOMP_RET_ERRNO);
  // These are how libc does fstat().
  program.when(SYS_newfstatat, 3, BPF_JSET, AT_EMPTY_PATH, false);
  program.when(SYS_statx, 2, BPF_JSET, AT_EMPTY_PATH, false);
  for (const long call : calls_on_files()) program.always(call, SECCOMP_RET_TRACE);
  for (const long call : kOtherTracedCalls) program.always(call, SECCOMP_RET_TRACE);
  // They would reach files or the network unseen. Their callers do without them.
  program.always(SYS_io_uring_setup, SECCOMP_RET_ERRNO | ENOSYS);
  program.when(SYS_openat2, 3, BPF_JEQ, detail::sandbox_shortcut::kOpenHowBytes, false,
               SECCOMP_RET_ERRNO | ENOSYS);
  for (const long call : kForbiddenCalls) program.always(call, SECCOMP_RET_ERRNO | EPERM);
  program.install();
}

}  // namespace opmem::sandbox
