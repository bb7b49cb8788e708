// What the JAX adapter records for the advice to donate. Private, like adapter.h.
#pragma once

#include <opmem/api.h>

namespace opmem::adapter {

/// Whether a profile on this thread records facts: see model_calls.h.
OPMEM_API bool wants_facts() noexcept;

/// With a function's number after it, the key of a note: the bytes that an execution would
/// allocate, then the parameters that it would be given for that, between spaces.
inline constexpr const char* kDonationNote = "donation.";

}  // namespace opmem::adapter
