// How the replay's parts refer to things, and keep what they know of each.
#pragma once

#include <cstdint>
#include <vector>

namespace opmem::replay {

/// A place in one of the tables below. Id 0 means "none", or the CPU.
using Id = std::uint32_t;

/// A struct that checkpoints hold lists its members in `fields`, as `field(number, member)`. The
/// numbers are part of the file format. An id also names its table, so that one which is out of
/// range is refused as the checkpoint is read.
enum class Table : std::uint8_t {
  kNoTable,
  kTexts,
  kFrames,
  kStacks,
  kSites,
  kTags,
  kTensors,
  kDevices,
  kNodes,
  kOrigins,
  kCalls,
};
using enum Table;

/// A value for each id of some table. One that was never written is T{}.
template <class T>
struct ById {
  std::vector<T> values;

  T& operator[](Id id) {
    if (id * sizeof(T) >= values.size() * sizeof(T)) [[unlikely]]  // In bytes, to save a division.
      grow(id);
    return values[id];
  }
  const T& operator[](Id id) const {
    static const auto* const unwritten = new T{};  // Never destroyed: reports are made at exit.
    return id < values.size() ? values[id] : *unwritten;
  }
  Id size() const { return static_cast<Id>(values.size()); }

 private:
  [[gnu::noinline, gnu::cold]] void grow(Id id) { values.resize(std::size_t{id} + 1); }
};

}  // namespace opmem::replay
