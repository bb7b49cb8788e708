// Wraps the calls that end a process with no exit handler. Otherwise its trace would look as if it
// was killed.
#include <opmem/detail/run.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdlib>

#include "report.h"

namespace opmem::heap {
namespace {

// Looked up ahead: these are called in signal handlers and after vfork(), where dlsym is unsafe.
struct Exits {
  decltype(&::execve) execve = hidden<decltype(::execve)>("execve");
  decltype(&::execvpe) execvpe = hidden<decltype(::execvpe)>("execvpe");
  decltype(&::fexecve) fexecve = hidden<decltype(::fexecve)>("fexecve");
  decltype(&::daemon) daemon = hidden<decltype(::daemon)>("daemon");
  void (*exit)(int) = hidden<void(int)>("_exit");
  void (*exit_with_handlers)(int) = hidden<void(int)>("exit");
};

const Exits& exits() {
  static const Exits found;
  return found;
}

// No pause is held across the exec: after vfork() it would stay in the parent.
void mark(HeapEvent::Kind kind) {
  const c10_mem::detail::HeapPause pause;
  if (pause.before() != c10_mem::detail::Unreported::kAll && is_recording()) report({kind});
}

__attribute__((constructor)) void watch_exits() {
  exits();
  std::at_quick_exit([] { mark(HeapEvent::Kind::kExiting); });
}

template <class Function, class... Arguments>
int replace_process(Function Exits::*function, Arguments... arguments) {
  mark(HeapEvent::Kind::kExiting);
  const int result = (exits().*function)(arguments...);
  mark(HeapEvent::Kind::kExecFailed);
  return result;
}

// For execl, execle and execlp. An environment may follow the null that ends the list.
template <class Function>
int replace_with_list(Function Exits::*function, const char* path, const char* first, va_list rest,
                      bool has_environment) {
  va_list counted;
  va_copy(counted, rest);
  std::size_t count = 1;
  for (const char* word = first; word != nullptr; word = va_arg(counted, const char*)) ++count;
  va_end(counted);
  auto** const words = static_cast<char**>(alloca(count * sizeof(char*)));
  words[0] = const_cast<char*>(first);
  for (std::size_t i = 1; i < count; ++i) words[i] = va_arg(rest, char*);
  return replace_process(function, path, words, has_environment ? va_arg(rest, char**) : environ);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
extern "C" {

C10_MEM_API int execve(const char* path, char* const* words, char* const* environment) noexcept {
  return replace_process(&Exits::execve, path, words, environment);
}

C10_MEM_API int execvpe(const char* file, char* const* words, char* const* environment) noexcept {
  return replace_process(&Exits::execvpe, file, words, environment);
}

C10_MEM_API int fexecve(int file, char* const* words, char* const* environment) noexcept {
  return replace_process(&Exits::fexecve, file, words, environment);
}

C10_MEM_API int execv(const char* path, char* const* words) noexcept {
  return replace_process(&Exits::execve, path, words, environ);
}

C10_MEM_API int execvp(const char* file, char* const* words) noexcept {
  return replace_process(&Exits::execvpe, file, words, environ);
}

#define OPMEM_EXEC_WITH_LIST(name, function, has_environment)                                   \
  C10_MEM_API int name(const char* path, const char* first, ...) noexcept {                     \
    va_list rest;                                                                               \
    va_start(rest, first);                                                                      \
    const int result = replace_with_list(&Exits::function, path, first, rest, has_environment); \
    va_end(rest);                                                                               \
    return result;                                                                              \
  }

OPMEM_EXEC_WITH_LIST(execl, execve, false)
OPMEM_EXEC_WITH_LIST(execle, execve, true)
OPMEM_EXEC_WITH_LIST(execlp, execvpe, false)

// It returns only in the child, or if it fails.
C10_MEM_API int daemon(int keep_folder, int keep_streams) noexcept {
  return replace_process(&Exits::daemon, keep_folder, keep_streams);
}

C10_MEM_API void exit(int status) noexcept {
  if (is_recording()) detail::note_exit(status);
  exits().exit_with_handlers(status);
  __builtin_unreachable();
}

C10_MEM_API void _exit(int status) {
  if (is_recording()) detail::note_exit(status);
  mark(HeapEvent::Kind::kExiting);
  exits().exit(status);
  __builtin_unreachable();
}

C10_MEM_API void _Exit(int status) noexcept { _exit(status); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)

}  // namespace opmem::heap
