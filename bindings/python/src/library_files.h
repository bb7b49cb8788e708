// Tells the user's own code from that of libraries.
#pragma once

#include <string>
#include <vector>

namespace opmem::python {

/// Call it once, before any stack is taken.
void set_library_folders(std::vector<std::string> folders);

/// Whether a file is in an installed package, the standard library or generated code.
bool is_library_file(std::string_view file);

}  // namespace opmem::python
