// A mean over targets splits into equal parts only if each sample has equally many that count.
#pragma once

#include <set>

#include "findings/advice/evidence/op_call.h"

namespace opmem::report::advice {

inline constexpr double kUsualIgnoreIndex = -100;

class IgnoredTargets {
 public:
  explicit IgnoredTargets(const Program& program);

  /// For a cross entropy or an NLL loss: whether the trace shows that all samples weigh the same.
  bool weighs_samples_equally(const OpCall& loss, std::int64_t batch) const;

 private:
  std::set<Index> even_;  // Storages whose samples all have -100 in the same places, or nowhere.
};

}  // namespace opmem::report::advice
