// The profiles that a scope began in.
#pragma once

#include "record/fan_out.h"

namespace opmem::record {

inline void remember(opmem::detail::ScopeToken& token, const Log& log, std::uint32_t serial) {
  const Recording& recording = log.recording();
  token.profiles |= 1U << recording.bit;
  token.stream = log.stream();
  token.newest_profile = std::max(token.newest_profile, recording.id);
  token.serials[recording.bit] = serial;
}

// A bit may have passed to a later profile, which never saw the token's scope begin.
template <class Write>
void for_each_log_of(const opmem::detail::ScopeToken& token, Write&& write) noexcept {
  if (token.profiles == 0) return;
  for_each_log(
      [&](Log& log) {
        if (log.recording().id <= token.newest_profile) write(log);
      },
      token.profiles);
}

}  // namespace opmem::record
