// Folds a view's blocks into the few lines that fit a screen.
#pragma once

#include <opmem/memory_view.h>

#include <map>

namespace opmem::report {

/// Where one block of a view stands for several with the same attribution: how many.
using BlockCounts = std::map<const Attribution*, std::int64_t>;

/// The values that a holder's blocks have in one column, each with its bytes.
using Column = std::map<std::string, std::int64_t>;

struct Holder {
  std::int64_t bytes = 0;
  std::int64_t blocks = 0;
  Column shapes, ops, modules, lines, tags, idle_since;
  Column sources;  // Only "heap" and "planned" are known here: the others go without saying.
};

/// The largest groups of like blocks, then the rest by module, then all that remains. They sum to
/// the view's bytes.
std::vector<Holder> holders(const MemoryView& view, const BlockCounts& counts);

/// "GPT.blocks.*.mlp" for "GPT.blocks.3.mlp".
std::string without_indices(const std::string& module);

/// "GPT.blocks.*" for "GPT.blocks.3.mlp", and "ResNet.fc" for "ResNet.fc".
std::string family_of(const std::string& module);

}  // namespace opmem::report
