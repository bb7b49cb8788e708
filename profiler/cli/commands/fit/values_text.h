// What `opmem fit` says of unknown values, of each card, and of the host.
#pragma once

#include "fit/fit.h"

namespace opmem::cli {

/// A sentence for the headline, after a space. Empty if guesses do not change the peak.
std::string range_sentence(const fit::Answer& answer);

/// For the causes that bracket.h and host.h find.
std::string value_cause_text(const fit::Cause& cause);

/// "its tensors need 256.00 GiB of the host's 64.00 GiB".
std::string host_need_text(const fit::HostNeed& host);

/// Lines for under the verdict, as labels and texts.
std::vector<std::pair<const char*, std::string>> value_facts(const fit::Answer& answer);

}  // namespace opmem::cli
