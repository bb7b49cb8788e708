// Starts no profile of its own, and leaves that to `opmem run`.
#include <c10_mem/cpu_allocator.h>
#include <opmem/opmem.h>
#include <sys/wait.h>
#include <unistd.h>

int main() {  // NOLINT(bugprone-exception-escape)
  const bool is_child = fork() == 0;
  OPMEM_RECORD_FUNCTION(is_child ? "child" : "parent", {{4, 8}});
  c10_mem::cpu_allocator().allocate(is_child ? 1000 : 2000);
  wait(nullptr);
}
