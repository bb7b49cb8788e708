// The names under which files of code are shown, for a notebook's cells.
#pragma once

#include <string>

namespace opmem::python {

/// Frames of `file` that are described from now on have `name` in its place. Needs the GIL.
void name_file(std::string file, std::string name);

/// The file's latest name, or else the file. Takes no lock, and needs no GIL.
std::string shown_file(const std::string& file);

}  // namespace opmem::python
