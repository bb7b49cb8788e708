// From ids to the words of the reports.
#pragma once

#include <opmem/memory_view.h>
#include <opmem/rows.h>

#include "replay/state.h"

namespace opmem::report {

using replay::Id;
using replay::State;

inline constexpr const char* kOutsideScopes = "[memory]";
inline constexpr const char* kPreexisting = "[preexisting]";
inline constexpr const char* kUnknown = "[unknown]";

/// The names of trace::Source.
inline constexpr std::array<const char*, trace::kSources> kSourceNames = {"observed", "heap",
                                                                          "planned"};

/// The keys of MemoryView::by.
inline constexpr std::array kViewKeys = {"op",   "scope", "module", "line",
                                         "role", "tag",   "shape",  "source"};

c10_mem::Device device_at(std::int32_t index);

/// The device's state; an empty one if it was never used.
const replay::DeviceState& state_of(const State& state, c10_mem::Device device);

/// A node's name, or "[memory]" for the root.
std::string name_of(const State& state, Id node);
Shapes shapes_of(const State& state, Id node);

/// The frames at a node, innermost first: those of C++ scopes, then the interpreter's.
std::vector<Id> frames_of(const State& state, Id node, Id stack);

/// "path(line): function".
std::string frame_text(const State& state, Id frame);

/// "path:number" of the innermost frame in the user's own code, else of the innermost.
std::string line_of(const State& state, Id node, Id stack);

std::string op_of(const State& state, const replay::Origin& origin);

/// Gives equal blocks one shared Attribution.
class Attributor {
 public:
  explicit Attributor(const State& state) : state_(state) {}

  const std::shared_ptr<const Attribution>& of(const replay::Block& block);

 private:
  Attribution describe(const replay::Block& block) const;

  const State& state_;
  tsl::robin_map<std::array<Id, 6>, std::shared_ptr<const Attribution>, trace::Hash> known_;
};

}  // namespace opmem::report
