// Lists the user's code objects that stacks have shown, so that advice can read them when a profile
// stops. A script's own code dies before the exit handlers run, so a listed one is kept until then.
#pragma once

#include <Python.h>

#include <vector>

namespace opmem::python {

/// For code that this thread is running. Needs no GIL. Past a few thousand, it lists no more.
void list_user_code(PyObject* code) noexcept;

/// For code whose last reference has gone. Returns whether the list now owns it. Needs the GIL.
bool keep_if_listed(PyObject* code) noexcept;

/// Empties the list, and returns a new reference to each. Needs the GIL.
std::vector<PyObject*> take_user_code();

}  // namespace opmem::python
