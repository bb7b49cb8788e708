#pragma once

#include <tsl/robin_map.h>

#include <optional>
#include <vector>

#include "replay/ids.h"
#include "trace/hash.h"

namespace opmem::replay {

/// Hashes a key field by field. Reading a key that was just built as whole words would stall.
struct FieldHash {
  template <class T>
  std::size_t operator()(const T& key) const {
    if constexpr (std::is_same_v<T, std::string>) {
      return trace::Hash{}(key);
    } else {
      Folder folder;
      folder(0, const_cast<T&>(key));
      return trace::mix(folder.sum);
    }
  }

 private:
  struct Folder {
    template <class Field>
    void operator()(int /*number*/, Field& field, Table /*table*/ = kNoTable) {
      if constexpr (std::is_integral_v<Field> || std::is_enum_v<Field>) {
        sum = sum * 0x100000001B3 + static_cast<std::uint64_t>(field);
      } else {
        field.fields(*this);
      }
    }
    std::uint64_t sum = 0;
  };
};

/// Distinct values, numbered in order of first use. Id 0 is the empty value, which means "none".
template <class T>
class Interned {
 public:
  Interned() { intern(T{}); }

  [[gnu::noinline]] Id intern(const T& value) {
    if (const auto id = find(value)) return *id;
    values_.push_back(value);
    return ids_[value] = size() - 1;
  }

  std::optional<Id> find(const T& value) const {
    const auto found = ids_.find(value);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  const T& operator[](Id id) const { return values_[id]; }
  Id size() const { return static_cast<Id>(values_.size()); }
  const std::vector<T>& values() const { return values_; }

 private:
  std::vector<T> values_;
  tsl::robin_map<T, Id, FieldHash> ids_;
};

}  // namespace opmem::replay
