// A trial skips what seems to repeat. Where it shows that a skip may matter, it is run again.
#pragma once

#include "trial/trial.h"

namespace opmem::fit {

enum class Rerun {
  kNone,
  kWholeEvaluations,  ///< The program failed, or used the card, with part of one's outputs.
  kLookAhead,         ///< What it does depends on its step or its epoch.
  kBranches,          ///< A real job may take a branch that no run has.
};

/// The trial that says most of the job. `run` runs each.
Trial trial_with_reruns(TrialRequest request,
                        const std::function<Trial(const TrialRequest&, Rerun)>& run);

}  // namespace opmem::fit
