#pragma once

#include "hlo.h"

namespace opmem::jax_adapter {

/// `compiled_under` is the stack that XLA's frames begin with: that of the function's first call,
/// which says nothing of later ones. Throws std::exception if the two messages do not fit.
adapter::Plan make_plan(std::string name, const Module& module, const Assignment& assignment,
                        std::span<const adapter::FrameInfo> compiled_under);

}  // namespace opmem::jax_adapter
