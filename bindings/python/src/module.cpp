#include <opmem/error.h>

#include "bindings.h"

PYBIND11_MODULE(_core, module) {
  auto error = pybind11::register_exception<opmem::Error>(module, "Error");
  error.attr("__module__") = "opmem";
  error.attr("__doc__") = "A file cannot be read or written, or an adapter cannot be built.";
  opmem::python::bind_rows(module);
  opmem::python::bind_report(module);
  opmem::python::bind_retainers(module);
  opmem::python::bind_recording(module);
  opmem::python::bind_tasks(module);
  opmem::python::bind_sandbox(module);
  opmem::python::bind_signals(module);
  opmem::python::bind_line_counts(module);
  opmem::python::bind_gates(module);
  opmem::python::bind_imports(module);
  opmem::python::bind_advice(module);
  opmem::python::bind_jax(module);
  opmem::python::bind_torch(module);
}
