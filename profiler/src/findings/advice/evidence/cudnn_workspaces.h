// cuDNN picks an engine for each shape, so a trace does not foretell a convolution's workspace at
// another batch size. These edits give the two extremes.
#pragma once

#include "findings/advice/evidence/batch_blocks.h"
#include "findings/advice/spans.h"

namespace opmem::report::advice {

class CudnnWorkspaces {
 public:
  CudnnWorkspaces(const Program& program, const BatchBlocks& blocks);

  bool empty() const { return convolutions_.empty(); }
  /// Of the recorded workspaces.
  std::int64_t largest() const { return largest_; }

  /// Both take spans that already have the smaller batch's sizes.
  void remove(Spans& spans) const;
  void enlarge(Spans& spans) const;

 private:
  struct Convolution {
    Tick begin = 0;
    Tick end = 0;
    std::int64_t weight_bytes = 0;
    std::vector<Index> tensors = {};  // Its input and its output, or that output's gradient.
    std::vector<Index> workspaces = {};
  };

  std::vector<Convolution> convolutions_;
  std::int64_t largest_ = 0;
};

}  // namespace opmem::report::advice
