// Recognises a decoder's cache of keys and values, which no framework labels.
#pragma once

#include <opmem/memory_view.h>

#include <set>

#include "replay/state.h"

namespace opmem::report {

class KvCacheSigns {
 public:
  explicit KvCacheSigns(const replay::State& state) : state_(state) {}

  /// Whether transformers' cache or a module of that name made it, or it is a concatenation that
  /// has been getting one position longer. `owner` has all else filled in.
  bool match(const replay::Block& block, const Attribution& owner);

 private:
  bool has_lengthened(const replay::Tensor& tensor);

  const replay::State& state_;
  std::set<std::pair<replay::Id, std::vector<std::int64_t>>> tensors_;  // Filled when first needed.
};

}  // namespace opmem::report
