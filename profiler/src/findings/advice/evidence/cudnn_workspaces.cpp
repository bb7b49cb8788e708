#include "findings/advice/evidence/cudnn_workspaces.h"

namespace opmem::report::advice {

CudnnWorkspaces::CudnnWorkspaces(const Program& program, const BatchBlocks& blocks) {
  for (Index index = 1; index < program.history.ops.size(); ++index) {
    const std::string& name = program.name_of(index);
    const bool is_backward = name == "aten::convolution_backward";
    if (!is_backward && !name.starts_with("aten::cudnn_convolution")) continue;
    const std::span<const History::Use> inputs = program.inputs_of(index);
    if (inputs.empty() ||
        !program.state.dictionary().device(program.origin(inputs.front().life).device).is_cuda())
      continue;
    Convolution found{program.op(index).begin, program.op(index).end};
    for (const History::Use& input : inputs) {
      if (blocks.batch_of[input.life] != 0) {
        found.tensors.push_back(input.life);
      } else {
        found.weight_bytes = program.life(input.life).block.size;  // The weight comes last.
      }
    }
    for (const Index life : program.born_in(found.begin, found.end)) {
      if (program.life(life).block.tensor == 0 && program.life(life).died <= found.end) {
        found.workspaces.push_back(life);
      } else if (!is_backward && blocks.batch_of[life] != 0) {
        found.tensors.push_back(life);
      }
    }
    if (found.tensors.empty()) continue;
    for (const Index life : found.workspaces)
      largest_ = std::max(largest_, program.life(life).block.size);
    convolutions_.push_back(std::move(found));
  }
}

void CudnnWorkspaces::remove(Spans& spans) const {
  for (const Convolution& convolution : convolutions_) {
    for (const Index life : convolution.workspaces) spans[life].size = 0;
  }
}

// An engine may copy the tensors to another layout, transform the weight for Winograd's method, and
// keep partial sums, of which a small batch has more. The constants bound what cuDNN 9.28 plans
// for random convolutions on Turing, Ada and Hopper.
void CudnnWorkspaces::enlarge(Spans& spans) const {
  constexpr std::int64_t kWeightCopies = 6;
  constexpr std::int64_t kPartialSums = std::int64_t{96} << 20;
  for (const Convolution& convolution : convolutions_) {
    std::int64_t bytes = 0;
    for (const Index life : convolution.tensors) bytes += spans[life].size;
    for (const Index life : convolution.workspaces)
      bytes = std::max(bytes, std::exchange(spans[life].size, 0));
    bytes += kWeightCopies * convolution.weight_bytes + kPartialSums;
    spans.push_back({bytes, convolution.begin, convolution.end});
  }
}

}  // namespace opmem::report::advice
