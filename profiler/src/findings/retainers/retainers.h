// Joins the last walk of the interpreter's objects to the blocks that are live now.
#pragma once

#include <opmem/retainer.h>

#include "query/attribution.h"

namespace opmem::report {

using adapter::kNativePath;

/// A retainer, with the parts of its text. Paths are as recorded: see printable().
struct Retention : Retainer {
  std::string why;     ///< "views that use 0.5% of their blocks". Printable; may be empty.
  std::string remedy;  ///< "keep a .clone()". Empty for a plain reference, which may be meant.
  std::vector<std::string> others;   ///< Paths that hold some of its blocks too, most bytes first.
  std::vector<std::string> aliases;  ///< Other spellings of the same references.
  std::int64_t shared_bytes = 0;     ///< What `others` keep when the path is cut.
  std::int64_t used_bytes = 0;       ///< What copies of its views would take.
  /// Allocated after the walk, by code whose earlier blocks this path held.
  std::int64_t presumed_bytes = 0;
  std::int64_t nodes = 0;   ///< Of autograd's graph.
  std::string example;      ///< See adapter::WalkResult.
  std::uint8_t flags = 0;   ///< Of adapter::PathFlag.
  std::uint8_t traits = 0;  ///< Of adapter::PathTrait.

  /// False for "[native]" and "[unknown]".
  bool has_holder() const { return path != kNativePath && path != kUnknown; }
};

/// With no blocks, and no words yet.
Retention retention_of(const State& state, const replay::records::Path& path);

/// One device's retainers.
class Retainers {
 public:
  Retainers(const State& state, c10_mem::Device device);

  /// Largest first. They sum to the live bytes. A long graph is listed even if it holds no block.
  const std::vector<Retention>& all() const { return all_; }
  bool has_walk() const { return state_.analyses.retainers.last.ticket != 0; }

  /// Of a block that the walk saw; else null.
  const Retention* of_block(std::uint64_t address, const replay::Block& block) const;
  /// What its retainer's views of that block use. Its size, if it has others or was not seen.
  std::int64_t used_bytes(std::uint64_t address, const replay::Block& block) const;
  /// Whether cutting its retainer's path frees the block.
  bool is_held_alone(std::uint64_t address, const replay::Block& block) const;

  /// The one that held most of these origins' bytes at the walk, or null if none held a tenth. Or
  /// if a walk before that found far more, that one's: a leak's holder may be gone by the stop. It
  /// need not be in all().
  const Retention* of_origins(std::span<const Id> origins) const;
  const Retention* of_origin(Id origin) const;

  /// The retainer of the graph with most nodes that any walk found, or null.
  const Retention* longest_graph() const { return longest_graph_ ? &*longest_graph_ : nullptr; }

 private:
  using Held = replay::analyses::Retainers::Held;

  const Held* find(std::uint64_t address, const replay::Block& block) const;
  std::map<Id, Id> presumed_paths() const;  // By origin.
  void add_live_blocks();
  void add_former_piles();

  const State& state_;
  Id device_;
  /// By the walk's number for a path: 0 is "[native]", and the last is "[unknown]".
  std::vector<Retention> by_path_;
  std::vector<Retention> all_;
  std::map<Id, Retention> former_;  // By the text of the path.
  std::optional<Retention> longest_graph_;
  struct Sum {
    std::int64_t bytes = 0;
    std::int64_t blocks = 0;
  };
  std::map<Id, std::map<Id, Sum>> by_origin_;  // Then by path, at the walk.
  // Advice asks for each block, and an origin may have as many paths as blocks.
  mutable std::map<Id, const Retention*> holder_of_origin_;
};

}  // namespace opmem::report
