// Which blocks have a size that follows the batch's.
#pragma once

#include "findings/advice/program.h"

namespace opmem::report::advice {

/// One batch's way through the model: a forward, and in training its backward.
struct Round {
  Tick prepared = 0;  // From here until `begin`, the batch may be being made.
  Tick begin = 0;
  Tick end = 0;
  std::int64_t batch = 0;
  Id stack = 0;  // Of its first call.
};

struct BatchBlocks {
  /// By life: its round's batch size, or 0 if it does not shrink with that.
  std::vector<std::int64_t> batch_of;
  std::vector<std::int64_t> fixed_bytes;  // By life: the part of it that does not shrink.
  /// By life, for the older block of `all = cat([all, new])`: the bytes that a batch then adds.
  /// With smaller batches, the last block that is copied is nearer to the whole.
  std::vector<std::int64_t> next_bytes;
};

/// The model may get several rows for each of the user's samples.
BatchBlocks batch_blocks(const Program& program, const std::vector<Round>& rounds,
                         std::int64_t rows_per_sample = 1);

}  // namespace opmem::report::advice
