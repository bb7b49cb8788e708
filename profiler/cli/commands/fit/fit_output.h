// The two forms of `opmem fit`'s answer.
#pragma once

#include "cli/commands/virtual_gpu.h"
#include "fit/fit.h"
#include "render/text/layout.h"

namespace opmem::cli {

std::string answer_text(const fit::Answer& answer, report::Width width);
std::string answer_json(const fit::Answer& answer);

/// What follows "Cannot tell whether it fits: ".
std::string cause_text(const fit::Cause& cause);

std::vector<Guess> guesses_of(const fit::Trial& trial);

}  // namespace opmem::cli
