// Measures what imports add to the resident set. It is in C++ so that it adds no frame, which would
// show in tracebacks and move the place of a module's warnings.
#include <opmem/detail/adapter.h>

#include <unordered_set>

#include "bindings.h"

namespace opmem::python {
namespace {

// The GIL guards these. Only the outermost import counts, on whichever thread.
struct Imports {
  int open = 0;
  std::unordered_set<Py_hash_t> tried;  // A loop may try a missing module again and again.
};

Imports& imports() {
  static auto* const instance = new Imports;  // Never destroyed: threads outlive main().
  return *instance;
}

// No destructor here: the interpreter may end a daemon thread inside the call.
PyObject* load_module(PyObject* original, PyObject* const* arguments, Py_ssize_t count,
                      PyObject* names) {
  bool measures = false;
  if (count > 0 && PyUnicode_CheckExact(arguments[0]) && imports().open == 0) {
    try {
      measures = imports().tried.insert(PyObject_Hash(arguments[0])).second;
    } catch (const std::bad_alloc&) {
      // This import is not measured.
    }
  }
  if (!measures) return PyObject_Vectorcall(original, arguments, count, names);
  ++imports().open;
  adapter::begin_import();
  PyObject* const module = PyObject_Vectorcall(original, arguments, count, names);
  adapter::end_import();
  --imports().open;
  return module;
}

}  // namespace

void bind_imports(py::module_& module) {
  module.def("measuring_imports", [](const py::object& original) {
    static PyMethodDef definition = {"_find_and_load", std::bit_cast<PyCFunction>(&load_module),
                                     METH_FASTCALL | METH_KEYWORDS, nullptr};
    PyObject* const function = PyCFunction_New(&definition, original.ptr());
    if (function == nullptr) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(function);
  });
}

}  // namespace opmem::python
