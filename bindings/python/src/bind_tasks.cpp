// Scopes and tags of generators and coroutines.
#include <Python.h>
#include <frameobject.h>
#include <opmem/detail/adapter.h>

#include "bindings.h"
#include "python_stacks.h"

namespace opmem::python {
namespace {

using detail::TaskSpan;

template <class... Arguments>
std::unique_ptr<TaskSpan> open_in_task(const py::handle& frame, const Arguments&... arguments) {
  if (!PyFrame_Check(frame.ptr())) throw py::type_error("a task is given by its frame");
  if (const auto task = task_of(*reinterpret_cast<PyFrameObject*>(frame.ptr()))) {
    return std::make_unique<TaskSpan>(*task, arguments...);
  }
  adapter::warn(
      "overlapping_scopes",
      "scopes and tags follow coroutines and generators only in CPython 3.10 to 3.15 with "
      "the GIL: here they also count code that runs while the coroutine is suspended");
  return nullptr;
}

void end_in_task(TaskSpan& span) {
  if (is_recording() && !are_stacks_disabled() && span.is_elsewhere()) {
    adapter::warn(
        "overlapping_scopes",
        "a scope or tag was closed outside the coroutine or generator that opened it, "
        "and counts only that coroutine's or generator's bytes: open and close it in one `with`");
  }
  span.end();
}

// Every scope and tag calls this, so it does without pybind11's dispatch.
PyMethodDef is_in_task_method = {
    "is_in_task", [](PyObject*, PyObject*) { return PyBool_FromLong(is_in_task() ? 1 : 0); },
    METH_NOARGS, nullptr};

}  // namespace

void bind_tasks(py::module_& module) {
  using namespace py::literals;
  py::class_<TaskSpan>(module, "TaskSpan").def("end", &end_in_task);
  module.attr("is_in_task") =
      py::reinterpret_steal<py::object>(PyCFunction_New(&is_in_task_method, nullptr));
  module.def(
      "task_scope",
      [](const py::handle& frame, const py::str& name) {
        return open_in_task(frame, Scope{text_of(name)});
      },
      "frame"_a, "name"_a);
  module.def(
      "task_tag",
      [](const py::handle& frame, const py::str& name, const std::optional<std::string>& role,
         bool replace) {
        TagOptions options{.replace = replace};
        if (role) options.role = parse_role(*role);
        return open_in_task(frame, text_of(name), options);
      },
      "frame"_a, "name"_a, "role"_a, "replace"_a);
}

}  // namespace opmem::python
