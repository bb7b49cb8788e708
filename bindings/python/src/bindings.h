#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

namespace opmem::python {

namespace py = pybind11;

void bind_advice(py::module_& module);
void bind_gates(py::module_& module);
void bind_imports(py::module_& module);
void bind_jax(py::module_& module);
void bind_line_counts(py::module_& module);
void bind_recording(py::module_& module);
void bind_rows(py::module_& module);
void bind_report(py::module_& module);
void bind_retainers(py::module_& module);
void bind_sandbox(py::module_& module);
void bind_signals(py::module_& module);
void bind_tasks(py::module_& module);
void bind_torch(py::module_& module);
void bind_tensor_methods(py::module_& module);

/// UTF-8, with lone surrogates spelled out where the default conversion would raise.
inline std::string text_of(const py::str& text) {
  Py_ssize_t size = 0;
  if (const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size)) {
    return {bytes, static_cast<std::size_t>(size)};
  }
  PyErr_Clear();
  return py::bytes(text.attr("encode")("utf-8", "backslashreplace"));
}

}  // namespace opmem::python
