// Calls summed by their path from the top. Every table is a group-by over these nodes.
#pragma once

#include <algorithm>
#include <array>

#include "replay/dictionary.h"

namespace opmem::replay {

/// Rows have two sets of memory columns: the CPU, and all CUDA devices together.
inline constexpr std::size_t kSides = 2;
constexpr std::size_t side_of(c10_mem::Device device) { return device.is_cpu() ? 0 : 1; }

struct Flow {
  std::int64_t allocated = 0;
  std::int64_t freed = 0;
  std::int64_t peak = 0;

  std::int64_t net() const { return allocated - freed; }
  /// `change` is positive for an allocation and negative for a free.
  void apply(std::int64_t change) {
    (change > 0 ? allocated : freed) += change > 0 ? change : -change;
    peak = std::max(peak, net());
  }
  void fields(auto& archive) { archive(allocated, freed, peak); }
};

/// Figures that include child scopes.
struct Total {
  std::int64_t time = 0;
  std::array<Flow, kSides> memory = {};

  void add(const Total& other) {
    time += other.time;
    for (std::size_t side = 0; side < kSides; ++side) {
      memory[side].allocated += other.memory[side].allocated;
      memory[side].freed += other.memory[side].freed;
      memory[side].peak = std::max(memory[side].peak, other.memory[side].peak);
    }
  }
  void fields(auto& archive) { archive(time, memory); }
};

/// Figures that leave them out.
struct Self {
  std::int64_t time = 0;
  std::array<std::int64_t, kSides> net = {};

  void add(const Self& other) {
    time += other.time;
    for (std::size_t side = 0; side < kSides; ++side) net[side] += other.net[side];
  }
  void fields(auto& archive) { archive(time, net); }
};

/// Where in the user's program a thread is.
struct Place {
  Id stack = 0;
  Id module = 0;  // A text.

  bool operator==(const Place&) const = default;
  void fields(auto& archive) { archive(stack, module); }
};

struct NodeKey {
  Id parent = 0;
  Id site = 0;
  Place place = {};

  bool operator==(const NodeKey&) const = default;
  void fields(auto& archive) { archive(parent, site, place); }
};

enum class Phase : std::uint8_t { kForward, kBackward, kOptimizer };
inline constexpr std::size_t kPhases = 3;

struct Node {
  std::int64_t calls = 0;
  Total total;
  Self self;

  // These follow from the keys, so a checkpoint leaves them out.
  Id name = 0;
  Id op = 0;     // The outermost operator inside `scope`, if this node is or is in one.
  Id scope = 0;  // The innermost user scope.
  Id twin = 0;   // The nearest ancestor with the same name and shapes.
  Phase phase = Phase::kForward;

  void fields(auto& archive) { archive(calls, total, self); }
};

/// Node 0 is the root, and holds the events outside any scope. A parent precedes its children.
struct CallTree {
  /// Past this many nodes, new ones lose their shapes and place; past twice as many, their name.
  static constexpr Id kMaxNodes = 262'144;

  Interned<NodeKey> keys;
  std::vector<Node> nodes{1};
  bool overflowed = false;

  Id child(const NodeKey& key, Dictionary& dictionary) {
    // The root's own key is all zeros, and no child's is: a site always has an id.
    const auto found = keys.find(key);
    return found ? *found : add(key, dictionary);
  }

  /// Fills in the part of a node that follows from its key.
  void derive(Id id, const Dictionary& dictionary);

  void fields(auto& archive) { archive(keys, nodes, overflowed); }

 private:
  [[gnu::noinline]] Id add(NodeKey key, Dictionary& dictionary);
};

}  // namespace opmem::replay
