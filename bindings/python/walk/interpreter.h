// What a walk needs of CPython's private layout. Everything here needs the GIL, runs no Python
// code, and returns borrowed references.
#pragma once

#include <Python.h>

#include <vector>

#include "pages.h"

namespace opmem::walk {

/// False for a Python whose layout is not known here. The rest must not be called then.
bool knows_interpreter();

/// The objects that the collector tracks. gc.get_objects() would call audit hooks, and write to
/// each object's page, which a forked worker would then have to copy.
Table<PyObject*> tracked_objects();

struct Variable {
  PyObject* name;
  PyObject* value;  ///< In a frame that is not running it may be stale: only compare it.
  bool is_cell;     ///< `value` is the cell that holds it.
};

struct FrameView {
  PyCodeObject* code = nullptr;
  PyObject* object = nullptr;  ///< Null if Python has made none for the frame.
  PyObject* globals = nullptr;
  std::vector<Variable> variables;
};

/// Of all threads, each one's outermost first.
std::vector<FrameView> running_frames();

/// Of a frame object, a generator or a coroutine. With no `code` for anything else.
FrameView frame_in(PyObject* object);

/// The exception that each thread is handling, this thread's first.
std::vector<PyObject*> handled_exceptions();

/// An object's `__dict__`, if that has been made.
PyObject* dict_of(PyObject* object);

/// The attributes that an object keeps with no dict.
std::vector<Variable> inline_attributes(PyObject* object);

}  // namespace opmem::walk
