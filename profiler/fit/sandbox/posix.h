// Small wrappers of the system's calls, for the sandbox's files.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

#include "os/descriptor.h"

namespace opmem::sandbox {

// An error thrown while the sandbox handles a system call becomes that call's result.
using os::checked;
using os::Descriptor;
using os::fail;

/// Makes a forked child a background process: it leaves the terminal's session, blocks every
/// signal, and closes all descriptors but these.
void detach(std::initializer_list<int> kept);

/// Replaces a regular file's bytes and mode with another's. Holes stay holes.
void copy_contents(const std::string& from, const std::string& to);

/// Whether `path` is `folder`, or lies inside it. Both are absolute and normal.
bool is_within(std::string_view path, std::string_view folder);

}  // namespace opmem::sandbox
