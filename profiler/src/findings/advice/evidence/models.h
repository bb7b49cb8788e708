// Tells a program's models apart by their weights, since those of one class have the same paths.
#pragma once

#include "findings/advice/program.h"

namespace opmem::report::advice {

class Models {
 public:
  explicit Models(const Program& program);

  /// The first weight that the call's model read. 0 if it has none, or they are sharded.
  Index of(const History::ModuleCall& call) const;
  std::size_t count() const { return count_; }

 private:
  std::map<Index, Index> by_root_;
  std::size_t count_ = 0;
};

}  // namespace opmem::report::advice
