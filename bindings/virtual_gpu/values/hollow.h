// Large weights on the CPU are left as untouched zero pages, since the card would drop their
// values. So are the large tensors that come back from the card, and their copies.
#pragma once

#include "host.h"

namespace opmem::virtual_gpu {

/// Records a guess if this operator runs a layer on the CPU, with such a weight.
void doubt_hollow_inputs(std::string_view name, c10::ArrayRef<const c10::IValue> arguments);

}  // namespace opmem::virtual_gpu
