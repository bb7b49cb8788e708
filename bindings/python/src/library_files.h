// The rule of opmem/detail/library_code.h, with this interpreter's library folders.
#pragma once

#include <string>
#include <vector>

namespace opmem::python {

/// Call it before any stack is taken. Only the first call counts. Needs the GIL.
void set_library_folders(std::vector<std::string> folders);

bool is_library_file(std::string_view file);

}  // namespace opmem::python
