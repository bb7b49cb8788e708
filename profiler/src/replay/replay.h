// The one replay that every figure comes from.
#pragma once

#include "replay/observer.h"

namespace opmem::replay {

/// The keys of State::notes.
namespace notes {
inline constexpr const char* kOptions = "options";               // The names of those that are on.
inline constexpr const char* kHeapThreshold = "heap_threshold";  // Only with heap blocks.
inline constexpr const char* kProcess = "pid";
inline constexpr const char* kHost = "host";
inline constexpr const char* kRank = "rank";
inline constexpr const char* kCommand = "command";
inline constexpr const char* kStarted = "started";  // Nanoseconds since 1970.
}  // namespace notes

/// Folds in the records of `snapshot` that `state` has not seen. Returns false if it stopped at a
/// damaged chunk. Throws trace::FormatError.
bool advance(State& state, const trace::Snapshot& snapshot, Observer* observer = nullptr);

/// Ends every open call at the time of the last record. The state can take no more records.
void finish(State& state, Observer* observer = nullptr);

/// A note's text, which is empty if there is no such note, or its number.
std::string note(const State& state, const char* key);
std::optional<std::int64_t> note_number(const State& state, const char* key);

/// Whether the profile had this option on.
bool has_option(const State& state, std::string_view name);

}  // namespace opmem::replay
