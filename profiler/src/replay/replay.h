// The one replay that every figure comes from: decode, resolve, and tell the analyses.
#pragma once

#include "replay/state.h"

namespace opmem::replay {

/// Folds in the records of `snapshot` that `state` has not seen. `also` hears each event after the
/// state's own analyses. Returns false if it stopped at a damaged chunk. Throws trace::FormatError.
bool advance(State& state, const trace::Snapshot& snapshot, const Listener* also = nullptr);

/// About how much memory the state takes: that of its tables of blocks, nodes and origins.
std::int64_t bytes_taken(const State& state);

/// Ends every open call at the time of the last record. The state can take no more records.
void finish(State& state, const Listener* also = nullptr);

}  // namespace opmem::replay
