// Where paths begin: globals, the variables of running frames, and exceptions being handled.
#pragma once

#include "holders.h"
#include "interpreter.h"

namespace opmem::walk {

/// A path's cost is its root's, plus its steps. The cheapest to a block names it.
inline constexpr int kOpaqueCost = 1000;  ///< For entering a graph or a traceback.
inline constexpr int kLibraryCost = 2000;

struct Root {
  HolderId holder = 0;
  std::string text;
  int cost = 0;
  std::uint8_t flags = 0;  ///< Of adapter::PathFlag.
  Reading reading = Reading::kItems;
  std::string cycle = {};
};

class Roots {
 public:
  /// Enters them in a graph that is not yet complete. The frames in the traceback of `raised`,
  /// an exception or null, count as running: the program was there a moment ago.
  Roots(ObjectGraph& graph, PyObject* raised);

  /// Those that lead to a block.
  std::vector<Root> among(const Holders& holders) const;

  /// Whether an `except` block is still at work on this exception.
  bool is_being_handled(const void* exception) const;

 private:
  struct Globals {
    PyObject* dict;
    PyObject* file;  // Or null.
  };

  void add_globals(PyObject* dict, PyObject* file);
  void add_frame(FrameView frame, bool is_running);

  ObjectGraph& graph_;
  std::vector<Globals> globals_;
  std::vector<FrameView> frames_;
  std::vector<PyObject*> exceptions_;
  std::vector<const void*> handled_;  // With their contexts.
};

}  // namespace opmem::walk
