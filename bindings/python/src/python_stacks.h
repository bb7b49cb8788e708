#pragma once

#include <Python.h>

#include <string>
#include <vector>

namespace opmem::python {

/// Lets profiles take Python stacks, and returns whether this version of Python allows it. Files
/// under `library_folders` are not the user's own code, and frames whose code has the very
/// object `own_file` as its file name are left out. Needs the GIL; only the first call counts.
bool provide_stacks(std::vector<std::string> library_folders, PyObject* own_file);

/// The interpreter is about to free its frames.
void withdraw_stacks();

}  // namespace opmem::python
