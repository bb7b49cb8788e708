// What stands in for sizes and values that were not computed.
#pragma once

#include <optional>

#include "host.h"
#include "trust.h"

namespace opmem::virtual_gpu {

/// The count that an operator such as nonzero reads back to size its result, if it is one of
/// those. It is exact, or else the upper bound, which is recorded as a guess.
std::optional<std::int64_t> result_count(const c10::OperatorHandle& op,
                                         std::span<const c10::IValue> arguments, Trust trust);

/// Records a guess if a real card would choose how to run this operator by timing it.
void doubt_timed_choice(const c10::OperatorHandle& op);

/// Tells of a send or a receive, which reaches nobody.
void doubt_message(const c10::OperatorHandle& op);

/// Replaces small results that were not known where zeros would mislead the program.
void improve_guess(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments,
                   std::span<const at::Tensor> results, bool computed);

}  // namespace opmem::virtual_gpu
