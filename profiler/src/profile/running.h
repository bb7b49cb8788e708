// The list of running sessions, for adapters and for fork.
#pragma once

#include "profile/session.h"

namespace opmem::profile {

/// Starts every adapter for the session. If one throws, the others are stopped again.
void register_session(Session& session);
void unregister_session(Session& session) noexcept;

}  // namespace opmem::profile
