#pragma once

#include <tsl/robin_map.h>

#include <optional>
#include <vector>

#include "trace/hash.h"

namespace opmem::replay {

using Id = std::uint32_t;

/// Distinct values, numbered in order of first use. Id 0 is the empty value, which means "none".
template <class T>
class Interned {
 public:
  Interned() { intern(T{}); }

  Id intern(const T& value) {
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
  tsl::robin_map<T, Id, trace::Hash> ids_;
};

}  // namespace opmem::replay
