#include "sparse_writes.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <fstream>
#include <sstream>

#include "fit/sandbox/filter.h"

namespace opmem::sandbox {
namespace {

struct Piece {  // As struct iovec.
  std::uint64_t address;
  std::uint64_t size;
};

bool is_all_zero(std::span<const char> bytes) {
  return bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

// Tells the pages that the program has never touched, which are zeros with no need to read them.
class UntouchedPages {
 public:
  UntouchedPages(const Thread& thread, const Piece& piece) {
    constexpr std::uint64_t kLeastWorthAsking = 4 << 20;  // The list of mappings is long.
    if (piece.size >= kLeastWorthAsking && is_anonymous(thread, piece)) {
      const std::string path = fmt::format("/proc/{}/pagemap", thread.id);
      pagemap_ = Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    }
  }

  bool cover(std::uint64_t address, std::size_t size) const {
    constexpr std::uint64_t kPresentOrSwapped = std::uint64_t{3} << 62;
    static const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
    if (pagemap_.get() < 0) return false;
    std::vector<std::uint64_t> entries((address + size - 1) / page - address / page + 1);
    const auto bytes = static_cast<ssize_t>(entries.size() * sizeof entries[0]);
    const auto offset = static_cast<off_t>(address / page * sizeof entries[0]);
    if (pread(pagemap_.get(), entries.data(), bytes, offset) != bytes) return false;
    return std::none_of(entries.begin(), entries.end(),
                        [](std::uint64_t entry) { return (entry & kPresentOrSwapped) != 0; });
  }

 private:
  // A mapped file's pages, and shared ones, have contents even where they are not present.
  static bool is_anonymous(const Thread& thread, const Piece& piece) {
    std::ifstream mappings(fmt::format("/proc/{}/maps", thread.id));
    std::uint64_t covered = piece.address;
    for (std::string line; covered < piece.address + piece.size && std::getline(mappings, line);) {
      char* rest = nullptr;
      const std::uint64_t start = std::strtoull(line.c_str(), &rest, 16);
      const std::uint64_t end = std::strtoull(rest + 1, &rest, 16);
      if (end <= covered) continue;
      std::string access;
      std::string ignored;
      std::uint64_t inode = 1;
      std::istringstream(rest) >> access >> ignored >> ignored >> inode;
      if (start > covered || access != "rw-p" || inode != 0) return false;
      covered = end;
    }
    return covered >= piece.address + piece.size;
  }

  Descriptor pagemap_;
};

// The program's output file, opened here too.
class SparseFile {
 public:
  SparseFile(const Thread& thread, int descriptor)
      : file_(open(thread.link_of(descriptor).c_str(), O_WRONLY | O_CLOEXEC)),
        old_size_(checked(lseek(file_.get(), 0, SEEK_END))) {}

  /// Whether a write of ours can stand for one of the program's.
  static bool suits(const Overlay& overlay, const Thread& thread, int descriptor) {
    struct stat status {};
    if (!overlay.is_in_scratch(thread.location_of(descriptor)) ||
        stat(thread.link_of(descriptor).c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
        (status.st_mode & S_IWUSR) == 0) {
      return false;
    }
    const int flags = thread.flags_of(descriptor);
    return (flags & O_ACCMODE) != O_RDONLY && (flags & O_APPEND) == 0;
  }

  void write(std::int64_t position, std::span<const char> bytes) const {
    if (!is_all_zero(bytes)) return write_all(position, bytes);
    write_zeros(position, bytes);
  }

  /// They need writing only over earlier data.
  void write_zeros(std::int64_t position, std::span<const char> bytes) const {
    for (const std::int64_t end = position + bytes.size(); has_data(position, end - position);) {
      const off_t data = checked(lseek(file_.get(), position, SEEK_DATA));
      position = std::min<std::int64_t>(end, checked(lseek(file_.get(), data, SEEK_HOLE)));
      write_all(data, bytes.first(position - data));
    }
  }

  bool has_data(std::int64_t position, std::int64_t size) const {
    if (position >= old_size_) return false;
    const off_t data = lseek(file_.get(), position, SEEK_DATA);
    return data >= 0 && data < position + size;
  }

  /// By a write of its last byte, as a truncation could cut off another thread's.
  void extend_to(std::int64_t size) const {
    if (size > checked(lseek(file_.get(), 0, SEEK_END)))
      checked(pwrite(file_.get(), "", 1, size - 1));
  }

 private:
  void write_all(std::int64_t position, std::span<const char> bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = checked(pwrite(file_.get(), bytes.data(), bytes.size(), position));
      bytes = bytes.subspan(count);
      position += count;
    }
  }

  Descriptor file_;
  std::int64_t old_size_;
};

std::vector<Piece> pieces_of(const Request& request) {
  const auto& arguments = request.call.arguments;
  if (request.call.number != SYS_writev) return {{arguments[1], arguments[2]}};
  std::vector<Piece> pieces(arguments[2] <= IOV_MAX ? arguments[2] : 0);
  request.thread.read(arguments[1], pieces.data(), pieces.size() * sizeof(Piece));
  return pieces;
}

bool has_zeros_in_the_middle(const Thread& thread, const Piece& piece) {
  if (piece.size < kLeastSparseWrite) return false;
  return is_all_zero(thread.read<std::array<char, 4096>>(piece.address + piece.size / 2));
}

}  // namespace

void write_sparsely(const Overlay& overlay, Request& request) {
  const Thread& thread = request.thread;
  const int descriptor = request.call.descriptor(0);
  const std::vector<Piece> pieces = pieces_of(request);
  if (std::none_of(pieces.begin(), pieces.end(),
                   [&](const Piece& piece) { return has_zeros_in_the_middle(thread, piece); }) ||
      !SparseFile::suits(overlay, thread, descriptor)) {
    return;
  }
  const bool has_position = request.call.number == SYS_pwrite64;
  const std::int64_t start =
      has_position ? request.call.arguments[3] : thread.position_of(descriptor);
  const SparseFile file(thread, descriptor);
  std::vector<char> buffer(256 << 10);
  const std::vector<char> zeros(buffer.size());
  std::int64_t end = start;
  for (const Piece& piece : pieces) {
    const UntouchedPages untouched(thread, piece);
    for (std::uint64_t done = 0, size = 0; done < piece.size; done += size) {
      // Parts share no page, or reading one would touch the next, and so all the rest.
      size = std::min(buffer.size() - (piece.address + done) % buffer.size(), piece.size - done);
      if (untouched.cover(piece.address + done, size)) {
        file.write_zeros(end, {zeros.data(), size});
      } else {
        thread.read(piece.address + done, buffer.data(), size);
        file.write(end, {buffer.data(), size});
      }
      end += size;
    }
  }
  file.extend_to(end);
  if (has_position) {
    request.result = end - start;
  } else {
    request.finish_at(descriptor, end, end - start);
  }
}

void copy_sparsely(const Overlay& overlay, Request& request) {
  const Thread& thread = request.thread;
  auto& arguments = request.call.arguments;
  const bool is_sendfile = request.call.number == SYS_sendfile;
  const int input = request.call.descriptor(is_sendfile ? 1 : 0);
  const int output = request.call.descriptor(is_sendfile ? 0 : 2);
  struct stat status {};
  if (stat(thread.link_of(input).c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_blocks * 512 + kLeastSparseWrite > status.st_size ||
      !SparseFile::suits(overlay, thread, output)) {
    return;
  }
  // We can move one descriptor's position, not two. Callers then use sendfile, or read and write.
  if (!is_sendfile) fail(EXDEV);
  if (arguments[2] == 0) fail(EINVAL);

  const Descriptor source(open(thread.link_of(input).c_str(), O_RDONLY | O_CLOEXEC));
  const auto offset = thread.read<std::int64_t>(arguments[2]);
  if (offset >= status.st_size) return;
  const off_t data = lseek(source.get(), offset, SEEK_DATA);
  if (data == offset) {
    const off_t hole = checked(lseek(source.get(), offset, SEEK_HOLE));
    arguments[3] = std::min<std::uint64_t>(arguments[3], hole - offset);
    return;
  }
  const std::int64_t count =
      std::min<std::uint64_t>(arguments[3], (data < 0 ? status.st_size : data) - offset);
  const std::int64_t position = thread.position_of(output);
  const SparseFile file(thread, output);
  if (file.has_data(position, count)) return;
  file.extend_to(position + count);
  const std::int64_t next = offset + count;
  thread.write(arguments[2], &next, sizeof next);
  request.finish_at(output, position + count, count);
}

}  // namespace opmem::sandbox
