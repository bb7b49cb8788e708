// What the JAX adapter records for the advice to donate. Private, like adapter.h.
#pragma once

#include <opmem/api.h>

namespace opmem::adapter {

/// Whether a profile on this thread records facts: see model_calls.h.
OPMEM_API bool wants_facts() noexcept;

/// The prefix of a note's key, followed by a function's number. The value is the bytes that an
/// execution would allocate with donation, then the parameters to donate, separated by spaces.
inline constexpr const char* kDonationNote = "donation.";

}  // namespace opmem::adapter
