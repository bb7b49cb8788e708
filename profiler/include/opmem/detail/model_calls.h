// What adapters record for advice alone: the bounds of modules' calls, and facts about the blocks
// that pass through them. Private, like adapter.h. All of it needs `with_tensors`.
#pragma once

#include <opmem/detail/adapter.h>

namespace opmem::adapter {

struct ModuleCall {
  std::string_view path;
  std::uint32_t depth = 0;  ///< How many calls are open around it.
  bool training = false;
  bool batch_second = false;  ///< It takes sequences with the batch as their second extent.
};

/// Returns whether any profile records such calls.
OPMEM_API bool enter_module(const ModuleCall& call) noexcept;
/// Ends this thread's call at that depth, and any that an interrupt left inside it.
OPMEM_API void leave_module(std::uint32_t depth, bool raised) noexcept;

/// The numbers are stored in traces.
enum class Fact : std::uint8_t {
  kLeaf = 0,       ///< It requires a gradient, so each graph that takes it holds it.
  kBatch = 1,      ///< A module was given it. The number is the tensor's leading extent.
  kReturned = 2,   ///< A model returned it.
  kAttribute = 3,  ///< A module keeps it. The text is the attribute's name.
  kArgument = 4,   ///< The running compiled function takes it. The text is the parameter's name.
};

struct BlockFact {
  Fact fact = Fact::kLeaf;
  std::uint32_t number = 0;
  std::string_view text = {};
  bool planned = false;  ///< See free_array.
};

OPMEM_API void state_fact(const Storage& storage, const BlockFact& fact) noexcept;

}  // namespace opmem::adapter
