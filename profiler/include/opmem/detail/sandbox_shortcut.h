// How a process reads an unchanged file without stopping for its sandbox. Private.
//
// A path shows the real file if the program has removed no real file, the tree of changes has
// nothing at that path, and no link lies on the way. The process can see all that for itself, with
// a form of openat2() that the filter lets through.
#pragma once

#include <cstddef>

namespace opmem::detail::sandbox_shortcut {

/// The environment variable that names the scratch folder.
inline constexpr const char* kScratchVariable = "OPMEM_SANDBOX";
/// In the scratch folder: the tree of changes, and a file that exists once a real one is hidden.
inline constexpr const char* kChanges = "files";
inline constexpr const char* kHidesFiles = "hides-files";
/// The size given for `open_how`. The kernel accepts trailing zeros, and no other caller has any.
inline constexpr std::size_t kOpenHowBytes = 328;

}  // namespace opmem::detail::sandbox_shortcut
