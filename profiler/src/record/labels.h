#pragma once

#include <opmem/role.h>

#include <atomic>
#include <optional>
#include <string>
#include <vector>

namespace opmem::record {

struct OpenTag {
  std::uint64_t id = 0;
  std::string path;  // With the enclosing tags.
  std::optional<Role> role;
};

/// Rises when all threads' modules are forgotten. Relaxed: a later profile's start orders it.
inline constinit std::atomic<std::uint64_t> module_era{0};

/// The tags and the module that a thread is in, whether or not a profile is running.
struct Labels {
  std::vector<OpenTag> tags;
  std::string module;
  std::uint64_t era = 0;      // Of the module.
  std::uint64_t version = 0;  // Rises with each change, so that a log writes only changes.
};

}  // namespace opmem::record
