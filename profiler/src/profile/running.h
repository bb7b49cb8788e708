// The list of running sessions, for adapters and for fork.
#pragma once

#include "profile/session.h"

namespace opmem::profile {

/// Starts every adapter for the session. If one throws, the others are stopped again.
void enlist(Session& session);
void delist(Session& session) noexcept;

}  // namespace opmem::profile
