// Finds what a live writer has added to a trace file, without looking again at what cannot change.
#pragma once

#include <map>
#include <optional>

#include "trace/file_layout.h"

namespace opmem::trace {

class FileTail {
 public:
  explicit FileTail(std::shared_ptr<const os::File> file) : file_(std::move(file)) {}

  /// The chunks that hold records after `position`, or nothing if the writer has reused one of
  /// them. Throws FormatError, as it may also while the writer changes the header.
  std::optional<Snapshot> after(const Position& position);

 private:
  struct Slot {
    Word stream = 0;
    ChunkRef chunk = {};
    bool is_used = false;
    bool is_full = false;  // Its length was read after its stream had gone on to the next chunk.
    /// The writer cannot reuse it before it has written the checkpoint of this generation.
    Word kept_until = 0;
  };

  /// Reads the heads of the slots that may have changed.
  void scan();
  /// False if the slot holds another chunk than it did.
  bool read_head(std::uint32_t slot);
  /// Each stream's slots from its cursor on, by sequence.
  std::map<Word, std::map<Word, std::uint32_t>> slots_from(const Position& position) const;
  /// The ticket after the highest in the slots as they were last scanned.
  std::uint64_t ticket_reached(const Position& position) const;

  std::shared_ptr<const os::File> file_;
  std::vector<Slot> slots_;
  Word generation_ = 1;  // Of the newer checkpoint, as of the scan before this one.
};

}  // namespace opmem::trace
