// Call paths: each distinct chain of scopes and places from the top is one node.
#pragma once

#include "replay/decode/dictionary.h"

namespace opmem::replay {

/// Where in the user's program a thread is.
struct Place {
  Id stack = 0;
  Id module = 0;

  bool operator==(const Place&) const = default;
  void fields(auto& field) {
    field(1, stack, kStacks);
    field(2, module, kTexts);
  }
};

struct NodeKey {
  Id parent = 0;
  Id site = 0;
  Place place = {};

  bool operator==(const NodeKey&) const = default;
  void fields(auto& field) {
    field(1, parent, kNodes);
    field(2, site, kSites);
    field(3, place);
  }
};

enum class Phase : std::uint8_t { kSetup, kForward, kBackward, kOptimizer, kInference };
inline constexpr std::size_t kPhases = 5;

/// What follows from a node's key, so that a checkpoint leaves it out.
struct Node {
  Id name = 0;
  Id op = 0;              // The outermost operator inside `scope`, if this node is or is in one.
  Id scope = 0;           // The innermost user scope.
  Id same_row_above = 0;  // The nearest ancestor with the same name and shapes.
  Phase phase = Phase::kForward;  // As far as its scopes say.

  // Programs repeat themselves, so these guesses save most lookups.
  Id next_begun = 0;    // The node that began after this one, last time.
  Id last_origin = 0;   // That of its latest block.
  Id last_copy = 0;     // What `copy_under` last gave for it,
  Id copied_under = 0;  // and under which node.
};

/// Node 0 is the root, which stands for being outside any scope. A parent precedes its children.
struct CallTree {
  /// Past these many nodes, new ones lose their shapes, then their place, then their name.
  static constexpr Id kMaxWithShapes = 262'144;
  static constexpr Id kMaxWithPlace = 393'216;
  static constexpr Id kMaxWithName = 524'288;

  Interned<NodeKey> keys;
  std::vector<Node> nodes{1};
  bool lost_shapes = false;
  bool lost_places = false;

  Id child(const NodeKey& key, Dictionary& dictionary) {
    // The root's own key is all zeros, and no child's is: a site always has an id.
    const auto found = keys.find(key);
    return found ? *found : add(key, dictionary);
  }

  /// The same, for a call that begins.
  Id begin(const NodeKey& key, Dictionary& dictionary) {
    Id id = nodes[last_begun_].next_begun;
    if (keys[id] != key) [[unlikely]] {
      id = child(key, dictionary);
      nodes[last_begun_].next_begun = id;
    }
    return last_begun_ = id;
  }

  /// The node that has `node`'s path, but from `top` and not from the root.
  Id copy_under(Id top, Id node, Dictionary& dictionary);

  /// Whether `node` is `outer`, or lies beneath it.
  bool is_inside(Id node, Id outer) const;

  /// Makes the nodes of keys that come from a checkpoint. False if those are no tree.
  bool restore(const Dictionary& dictionary);

  void fields(auto& field) {
    field(1, keys);
    field(2, lost_places);
    field(3, lost_shapes);
  }

 private:
  [[gnu::noinline]] Id add(NodeKey key, Dictionary& dictionary);
  void derive(Id id, const Dictionary& dictionary);

  Id last_begun_ = 0;
};

}  // namespace opmem::replay
