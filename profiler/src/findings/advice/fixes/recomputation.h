// What one call of a module would do under torch.utils.checkpoint, with use_reentrant=False.
#pragma once

#include "findings/advice/spans.h"

namespace opmem::report::advice {

struct Recomputation {
  /// `drops_cache`: the model keeps no KV cache once it is checkpointed.
  Recomputation(const Program& program, const History::ModuleCall& call, bool drops_cache);

  void operator()(Spans& spans) const;

  Deaths forward;             // What the call saved dies with no graph to keep it.
  Spans again;                // The second forward's blocks, whose sizes are their lives'.
  std::vector<Index> inputs;  // They live until `end`.
  Tick end = 0;
  /// It writes into an input, so a second run would not repeat the first.
  bool changes_input = false;
};

}  // namespace opmem::report::advice
