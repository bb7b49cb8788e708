#pragma once

#include <Python.h>

#include <string>
#include <vector>

namespace opmem::python {

/// Lets profiles take Python stacks, and returns whether this version of Python allows it. Files
/// under `library_folders` are not the user's own code. Needs the GIL; only the first call counts.
bool provide_stacks(std::vector<std::string> library_folders);

/// Leaves out the frames whose code has this very object as its file name. Takes up to three.
void hide_frames(PyObject* file);

/// The interpreter is about to free its frames.
void withdraw_stacks();

}  // namespace opmem::python
