// Lets the interpreter read unchanged files by opmem/detail/sandbox_shortcut.h. A job's imports
// make some 100,000 calls on files, and each stop for the sandbox costs 50 µs or more.
#include <dlfcn.h>
#include <fcntl.h>
#include <opmem/detail/sandbox_shortcut.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>
#include <optional>

#include "bindings.h"
#include "redirect.h"

namespace opmem::python {
namespace {

namespace shortcut = detail::sandbox_shortcut;

// Older headers have neither the call's number nor <linux/openat2.h>.
constexpr long kOpenat2 = 437;
constexpr std::uint64_t kResolveNoLinks = 4;

std::array<char, PATH_MAX> scratch_folder;  // Has no destructor: threads may call until the end.

int open_without_links(const char* path, int flags) {
  const std::array<std::uint64_t, shortcut::kOpenHowBytes / 8> how{
      static_cast<std::uint64_t>(flags), 0, kResolveNoLinks};
  return static_cast<int>(syscall(kOpenat2, AT_FDCWD, path, how.data(), sizeof how));
}

bool scratch_lacks(const char* name, const char* path = "") {
  std::array<char, PATH_MAX> location;
  const int size =
      std::snprintf(location.data(), location.size(), "%s/%s%s", scratch_folder.data(), name, path);
  if (size < 0 || size >= PATH_MAX) return false;
  const int file = open_without_links(location.data(), O_PATH | O_NOFOLLOW | O_CLOEXEC);
  if (file < 0) return errno == ENOENT;
  close(file);
  return false;
}

// A descriptor, -1 if there is no such file, or nothing if only the sandbox can tell.
std::optional<int> open_unchanged(const char* path, int flags) {
  const bool is_plain = path[0] == '/' && std::strstr(path, "/..") == nullptr &&
                        std::strstr(path, std::strrchr(scratch_folder.data(), '/')) == nullptr;
  if (!is_plain || !scratch_lacks(shortcut::kHidesFiles) ||
      !scratch_lacks(shortcut::kChanges, path)) {
    return std::nullopt;
  }
  const int file = open_without_links(path, flags);
  return file >= 0 || errno == ENOENT ? std::optional(file) : std::nullopt;
}

template <bool kFollows>
int quick_stat(const char* path, struct stat64* status) {
  const std::optional<int> file =
      open_unchanged(path, O_PATH | O_CLOEXEC | (kFollows ? 0 : O_NOFOLLOW));
  if (!file) return fstatat64(AT_FDCWD, path, status, kFollows ? 0 : AT_SYMLINK_NOFOLLOW);
  if (*file < 0) return -1;
  const int result = fstat64(*file, status);
  close(*file);
  return result;
}

// What a Python that was built with glibc before 2.33 calls.
template <bool kFollows>
int quick_versioned_stat(int /*version*/, const char* path, struct stat64* status) {
  return quick_stat<kFollows>(path, status);
}

int quick_open(const char* path, int flags, mode_t mode) {
  const std::optional<int> file =
      (flags & ~O_CLOEXEC) == O_RDONLY ? open_unchanged(path, flags) : std::nullopt;
  return file ? *file : openat(AT_FDCWD, path, flags, mode);
}

void read_unchanged_files_directly() {
  const char* const scratch = std::getenv(shortcut::kScratchVariable);
  if (scratch == nullptr || scratch[0] != '/') return;
  std::snprintf(scratch_folder.data(), scratch_folder.size(), "%s", scratch);
  const std::array<torch_adapter::Redirection, 5> calls{{
      {"stat64", reinterpret_cast<void*>(&quick_stat<true>)},
      {"lstat64", reinterpret_cast<void*>(&quick_stat<false>)},
      {"__xstat64", reinterpret_cast<void*>(&quick_versioned_stat<true>)},
      {"__lxstat64", reinterpret_cast<void*>(&quick_versioned_stat<false>)},
      {"open64", reinterpret_cast<void*>(&quick_open)},
  }};
  for (const torch_adapter::Redirection& call : calls) {
    // A preloaded library may show the program other files.
    const char* const symbol = call.symbol.data();
    if (dlsym(RTLD_DEFAULT, symbol) != torch_adapter::find_symbol("libc.so.6", symbol)) return;
  }
  torch_adapter::Redirects redirects;
  redirects.add_calls(
      calls, [](std::string_view file) { return file.empty() || file.starts_with("libpython"); });
  redirects.apply();
}

}  // namespace

void bind_sandbox(py::module_& module) {
  module.def("read_unchanged_files_directly", &read_unchanged_files_directly);
}

}  // namespace opmem::python
