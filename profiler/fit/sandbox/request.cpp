#include "request.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <bit>
#include <climits>
#include <fstream>

#include "posix.h"

namespace opmem::sandbox {
namespace {

// From a file of /proc with lines such as "Tgid:\t1234".
std::int64_t proc_field(const std::string& file, std::string_view key, int base = 10) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key)) return std::strtoll(line.c_str() + key.size(), nullptr, base);
  }
  fail(EBADF);
}

template <class Transfer>
void transfer(Transfer call, pid_t thread, std::uint64_t address, void* ours, std::size_t size) {
  const iovec local{ours, size};
  const iovec remote{std::bit_cast<void*>(address), size};
  if (static_cast<std::size_t>(checked(call(thread, &local, 1, &remote, 1, 0))) != size)
    fail(EFAULT);
}

}  // namespace

void Thread::read(std::uint64_t address, void* into, std::size_t size) const {
  transfer(process_vm_readv, id, address, into, size);
}

void Thread::write(std::uint64_t address, const void* from, std::size_t size) const {
  transfer(process_vm_writev, id, address, const_cast<void*>(from), size);
}

// In pieces that never cross a page, since the next page may not be mapped.
std::string Thread::read_path(std::uint64_t address) const {
  std::array<char, 1024> piece;
  std::string path;
  while (path.size() < PATH_MAX) {
    const std::uint64_t at = address + path.size();
    const std::string_view bytes(piece.data(), piece.size() - at % piece.size());
    read(at, piece.data(), bytes.size());
    const std::size_t end = bytes.find('\0');
    path += bytes.substr(0, end);
    if (end != std::string_view::npos) return path;
  }
  fail(ENAMETOOLONG);
}

std::string Thread::link_of(int descriptor) const {
  return descriptor == AT_FDCWD ? fmt::format("/proc/{}/cwd", id)
                                : fmt::format("/proc/{}/fd/{}", id, descriptor);
}

std::string Thread::location_of(int descriptor) const {
  std::array<char, PATH_MAX> target;
  const ssize_t size = readlink(link_of(descriptor).c_str(), target.data(), target.size());
  if (size < 0) fail(errno == ENOENT ? EBADF : errno);
  return {target.data(), static_cast<std::size_t>(size)};
}

std::int64_t Thread::position_of(int descriptor) const {
  return proc_field(fmt::format("/proc/{}/fdinfo/{}", id, descriptor), "pos:");
}

int Thread::flags_of(int descriptor) const {
  return proc_field(fmt::format("/proc/{}/fdinfo/{}", id, descriptor), "flags:", 8);
}

pid_t Thread::process_at(int descriptor) const {
  if (location_of(descriptor).starts_with("/proc/"))
    return proc_field(link_of(descriptor) + "/status", "Tgid:");
  return proc_field(fmt::format("/proc/{}/fdinfo/{}", id, descriptor), "Pid:");
}

mode_t Thread::umask() const { return proc_field(fmt::format("/proc/{}/status", id), "Umask:", 8); }

std::string Thread::executable() const {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/exe", id), ignored).filename();
}

pid_t process_of(pid_t thread) {
  return proc_field(fmt::format("/proc/{}/status", thread), "Tgid:");
}

std::uint64_t Request::stage(const void* bytes, std::size_t size) {
  if (staging == 0) throw NeedsStaging{};
  if (size > kStagingBytes - staged) fail(E2BIG);
  const std::uint64_t address = staging + staged;
  thread.write(address, bytes, size);
  staged = std::min(kStagingBytes, (staged + size + 7) / 8 * 8);
  return address;
}

void Request::finish_at(int descriptor, std::int64_t position, long count) {
  call = {SYS_lseek,
          {static_cast<std::uint64_t>(descriptor), static_cast<std::uint64_t>(position), SEEK_SET}};
  on_return = [count](long moved) { return moved < 0 ? moved : count; };
}

}  // namespace opmem::sandbox
