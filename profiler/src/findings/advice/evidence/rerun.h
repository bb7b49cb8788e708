// Whether a module's call does the same when it runs again, as under a checkpoint, or once for each
// part of a batch.
#pragma once

#include "findings/advice/evidence/models.h"
#include "findings/advice/evidence/op_call.h"

namespace opmem::report::advice {

/// Each result is empty if the trace shows that the call does the same.
class Reruns {
 public:
  explicit Reruns(const Program& program) : program_(program), models_(program) {}

  /// The call changes or draws from some state. With `compares`, it must also run on the same
  /// numbers as the calls of that module and stack that were asked about before.
  std::optional<Caveat> why_state_differs(const History::ModuleCall& call, bool compares);
  /// The same, for torch.utils.checkpoint, which restores PyTorch's default generators alone.
  std::optional<Caveat> why_recomputation_differs(const History::ModuleCall& call);

 private:
  const Program& program_;
  const Models models_;
  std::map<std::tuple<Index, Id, Id>, std::vector<double>> numbers_;  // By model, module and stack.
};

}  // namespace opmem::report::advice
