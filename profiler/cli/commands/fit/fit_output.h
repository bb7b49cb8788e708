// The two forms of `opmem fit`'s answer.
#pragma once

#include "cli/commands/virtual_gpu.h"
#include "fit/fit.h"
#include "render/text/layout.h"

namespace opmem::cli {

std::string answer_text(const fit::Answer& answer, report::Width width);
std::string answer_json(const fit::Answer& answer);

/// The verdict in one sentence.
std::string headline(const fit::Answer& answer);

/// Where it ran out, such as "in step 2, ". May be empty.
std::string phase_words(const fit::ProcessResult& result);

/// What follows "Cannot tell whether it fits: ".
std::string cause_text(const fit::Cause& cause);

/// What to write for each change that was applied. Code, which is indented, is never wrapped.
std::string edits_text(const std::vector<fit::ChangeResult>& changes, report::Width width);

/// A labelled line under the headline, or nothing if the text is empty.
std::string fact(const char* label, const std::string& text);

/// Such as "40 s" or "3 hours".
std::string time_words(double seconds);
std::string unplayed_text(const fit::Shares& shares);

/// The latest value of each counter, as in "epoch=89 and step=499".
std::string visits_words(const std::vector<fit::Visit>& visits);

/// What follows "It fits on a virtual h100", such as ", for its first 80 steps".
std::string reach_words(const fit::Trial& trial);
std::string reach_facts(const fit::TrialRequest& request, const fit::Trial& trial);

}  // namespace opmem::cli
