// One fix in words.
#pragma once

#include "findings/advice/advice.h"

namespace opmem::report {

struct FixWords {
  const char* kind;    // As in opmem::Fix.
  std::string target;  // Likewise. The rest is printable, and has no line break.
  std::string change;  // "batches of 2 with 4 accumulation steps, in place of 8"
  std::string how;     // What to write, and why the results may change.
  /// "little", "31% more forward time". Empty if changed results are all that it costs.
  std::string cost = "nothing";
};

FixWords fix_words(const Advice& advice, const PredictedFix& fix);

Fix public_fix(const Advice& advice, const PredictedFix& fix);

}  // namespace opmem::report
