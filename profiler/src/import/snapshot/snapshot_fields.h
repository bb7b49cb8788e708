// The words of a snapshot, and the values of one of its dicts.
#pragma once

#include <array>
#include <optional>

#include "import/parse/pickle.h"
#include "trace/records.h"

namespace opmem::imports {

/// Interned first and in this order, so that a word's id is its place here, from 1.
inline constexpr auto kSnapshotWords = std::to_array<std::string_view>(
    {// In the order of Entry::Action.
     "alloc", "free_requested", "free_completed", "segment_alloc", "segment_free", "segment_map",
     "segment_unmap", "oom", "annotate",
     // Other values.
     "free", "active_allocated", "inactive", "START",
     // Keys.
     "action", "addr", "address", "allocator_settings", "blocks", "device", "device_free",
     "device_traces", "device_type", "expandable_segments", "external_annotations", "filename",
     "frames", "history", "host_segments", "host_traces", "is_expandable", "line", "max_split_size",
     "name", "pool_id", "real_size", "requested_size", "roundup_power2_divisions",
     "segment_pool_id", "segments", "size", "stage", "state", "time_us", "total_size",
     "user_metadata", "virtual_gpu", "1"});

/// A word's id, looked up as the program is compiled.
struct Word {
  consteval Word(const char* text) {  // NOLINT(google-explicit-constructor)
    while (kSnapshotWords.at(id - 1) != text) ++id;
  }
  TextId id = 1;
};

/// What a folded value is. For most, its number is an index into a table of them.
enum class Shape : std::uint8_t {
  kNone,
  kLacking,  // A dict that we know, without a key that it needs. The number is that word.
  kFrame,
  kStack,
  kEntry,
  kBlock,
  kSegment,
  kAnnotation,
  kSettings,
  kDivisions,
  kPrivatePool,
  kList,
  kSnapshot
};

inline Value folded(Shape shape, std::size_t number = 0) {
  return {static_cast<std::int64_t>(number), Value::Type::kFolded,
          static_cast<std::uint8_t>(shape)};
}
inline Shape shape_of(const Value& value) { return static_cast<Shape>(value.shape); }

class Fields {
 public:
  explicit Fields(std::span<const Value> items) {
    for (std::size_t i = 0; i < items.size(); i += 2) {
      const auto id = static_cast<std::size_t>(items[i].number);
      if (items[i].type != Value::Type::kText || id >= values_.size()) continue;
      present_ |= std::uint64_t{1} << id;
      values_[id] = &items[i + 1];
    }
  }

  bool has(Word key) const { return (present_ >> key.id & 1) != 0; }
  Value operator[](Word key) const { return has(key) ? *values_[key.id] : Value{}; }

  std::int64_t number(Word key, std::int64_t otherwise = 0) const {
    return (*this)[key].type == Value::Type::kInteger ? (*this)[key].number : otherwise;
  }
  TextId text(Word key) const {
    return (*this)[key].type == Value::Type::kText ? (*this)[key].number : 0;
  }
  /// The number of a folded value, or 0 if it has another shape.
  std::uint32_t index(Word key, Shape shape) const {
    return shape_of((*this)[key]) == shape ? (*this)[key].number : 0;
  }

  /// Without it, the dict is lacking.
  std::int64_t needed(Word key, std::uint64_t most = UINT64_MAX) {
    if ((*this)[key].type == Value::Type::kInteger &&
        static_cast<std::uint64_t>(number(key)) <= most) {
      return number(key);
    }
    lacking_ = key.id;
    return 0;
  }
  std::int64_t size(Word key) { return needed(key, trace::Extent::kMaxSize / 2); }

  /// The error is deferred, since the dict may turn out to be the user's own metadata.
  Value unless_lacking(const Value& value) const {
    return lacking_ == 0 ? value : folded(Shape::kLacking, lacking_);
  }

 private:
  static_assert(kSnapshotWords.size() < 64);
  std::uint64_t present_ = 0;
  std::array<const Value*, kSnapshotWords.size() + 1> values_;  // Unset unless present.
  TextId lacking_ = 0;
};

}  // namespace opmem::imports
