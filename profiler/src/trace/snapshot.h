// A fixed view of a trace, whether it is in memory, in a file, or still being written.
#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "os/file.h"
#include "trace/chunk.h"

namespace opmem::trace {

/// The trace's bytes make no sense.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// How far one stream has been read.
struct Cursor {
  std::uint64_t sequence = 0;
  std::uint32_t offset = 0;  // In words.
  std::int64_t time = 0;

  void fields(auto& field) {
    field(1, sequence);
    field(2, offset);
    field(3, time);
  }
};

/// How far a whole trace has been read.
struct Position {
  std::uint64_t ticket = 1;  // The next one. Ticket 0 stands for "before the profile".
  std::vector<Cursor> streams;

  void fields(auto& field) {
    field(1, ticket);
    field(2, streams);
  }
};

struct ChunkRef {
  std::uint64_t sequence = 0;
  std::uint32_t length = 0;            // The words committed when the snapshot was taken.
  std::shared_ptr<Chunk> memory = {};  // Null if it must be read from the file,
  std::uint32_t slot = 0;              // where it has this place.
};

struct Snapshot {
  /// Its chunks are in format 1, and are translated as they are read. Its checkpoint has been.
  bool is_version_1 = false;
  /// The replay's state where the chunks begin. Null or empty if they begin at the start.
  std::shared_ptr<const std::string> checkpoint;
  /// Each stream's chunks, in order.
  std::vector<std::vector<ChunkRef>> streams;
  std::shared_ptr<const os::File> file;
  /// Reading stops before this ticket.
  std::uint64_t ticket_limit = std::numeric_limits<std::uint64_t>::max();
  /// The writer is dead, so a missing ticket will never come, and reading goes on past it.
  bool skip_gaps = false;
  /// If set, called for each chunk that is read.
  std::function<void()> on_read;
};

}  // namespace opmem::trace
